"""From a model, a background and options to values: the problem, its planner and routes."""
