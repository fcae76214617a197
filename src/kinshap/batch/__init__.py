"""Explaining more rows than memory holds: in parts, resumably, and on a Dask cluster."""

from kinshap.batch.lazy import explain_dask
from kinshap.batch.saved import SavedExplanation

__all__ = ["SavedExplanation", "explain_dask"]
