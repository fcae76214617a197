"""How far an explanation depends on the data's size and class balance."""

from kinshap.studies.stability.background_result import Stability
from kinshap.studies.stability.backgrounds import stability
from kinshap.studies.stability.training import training_stability
from kinshap.studies.stability.training_result import TrainingStability

__all__ = ["Stability", "TrainingStability", "stability", "training_stability"]
