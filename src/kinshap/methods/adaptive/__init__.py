"""Sampling designs, and the rule that runs them until the errors are small."""
