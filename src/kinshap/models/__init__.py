"""Users' models behind one batched predict."""

from kinshap.models.libraries import Predictor, make_predictor
from kinshap.models.model import Evaluator, Model

__all__ = ["Evaluator", "Model", "Predictor", "make_predictor"]
