"""Scoring dependences on held-out rows, and what `dependence="auto"` makes of the scores."""

from kinshap.engine.selection.choice import fit_dependence, read_dependence

__all__ = ["fit_dependence", "read_dependence"]
