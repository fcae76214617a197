"""Users' models behind one batched predict."""

from kinshap.models.libraries import Predictor, make_predictor
from kinshap.models.linked import read_model
from kinshap.models.model import Model
from kinshap.models.walks import Evaluator

__all__ = ["Evaluator", "Model", "Predictor", "make_predictor", "read_model"]
