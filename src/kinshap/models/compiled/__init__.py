"""kinshap's own fast forms of a user's model, each checked against its predictions."""

from kinshap.models.compiled.base import CompiledModel
from kinshap.models.compiled.compilation import Compilation, compile_model
from kinshap.models.compiled.terms import ColumnTerms, LinearTerms
from kinshap.models.compiled.trees import TreeSum

__all__ = ["ColumnTerms", "Compilation", "CompiledModel", "LinearTerms", "TreeSum", "compile_model"]
