"""ViaSHAP: models whose prediction is the sum of their own Shapley values.

After Alkhatib, Bresson, Boström and Vazirgiannis, "Prediction via Shapley Value Regression".
"""

from importlib.util import find_spec

if not (find_spec("torch") and find_spec("safetensors")):
    raise ModuleNotFoundError(
        'kinshap.via needs torch and safetensors. Install the "torch" extra: in a clone of '
        'kinshap, pip install ".[torch]".'
    )

from kinshap.via.estimators import ViaSHAPClassifier, ViaSHAPImageClassifier, ViaSHAPRegressor, load
from kinshap.via.fidelity import Fidelity

__all__ = ["Fidelity", "ViaSHAPClassifier", "ViaSHAPImageClassifier", "ViaSHAPRegressor", "load"]
