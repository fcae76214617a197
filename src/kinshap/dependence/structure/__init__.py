"""Layers that find a kind of structure in a background, and wrap any sampler to respect it."""
