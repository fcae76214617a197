"""Model files, and what they say about their columns."""
