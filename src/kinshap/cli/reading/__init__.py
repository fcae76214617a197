"""Table files to frames of the types that a model takes."""
