"""Dependences that draw background rows close to the known features."""
