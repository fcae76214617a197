"""Exact Shapley values of a tree ensemble."""
