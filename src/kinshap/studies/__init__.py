"""Studies that compare dependences, methods and backgrounds."""
