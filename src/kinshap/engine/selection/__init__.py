"""Scoring dependences on held-out rows, and choosing one for `dependence="auto"`."""

from kinshap.engine.selection.choice import choose_dependence

__all__ = ["choose_dependence"]
