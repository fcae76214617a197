"""Dependences that rest on one multivariate normal."""
