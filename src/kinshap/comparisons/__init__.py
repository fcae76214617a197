"""Results that compare parts of an explanation."""
