"""Fast evaluation of a tree ensemble."""
