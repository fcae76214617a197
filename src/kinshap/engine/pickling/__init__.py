"""An explainer's pickle: lasting ingredients, and a fit that only its own release opens."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kinshap.engine.pickling import ingredients, sealing
from kinshap.engine.pickling.ingredients import Ingredients, refit
from kinshap.engine.planner import Planner
from kinshap.version import __version__

__all__ = ["Ingredients", "is_of_this_release", "migrate", "pack", "refit", "unpack"]

Packed = dict[str, Any]


def pack(planner: Planner) -> Packed:
    """Plain values and other libraries' objects, which name nothing of kinshap's."""
    kept = ingredients.of(planner.problem)
    sealed, outside = sealing.seal(planner, _shared(kept, planner.problem.model.predictor.model))
    return {"version": __version__, "ingredients": kept, "sealed": sealed, "outside": outside}


def is_of_this_release(packed: Packed) -> bool:
    return packed["version"] == __version__


def unpack(packed: Packed) -> Planner:
    """The very fit that this release packed."""
    kept = packed["ingredients"]
    shared = _shared(kept, ingredients.predictor_of(kept).model if kept["torch"] else kept["model"])
    planner: Planner = sealing.unseal(packed["sealed"], shared, packed["outside"])
    return planner


def migrate(packed: Packed, n_jobs: int | None) -> Planner | Ingredients:
    """A new fit from another release's pickle, or else the ingredients for a later try.

    A model that holds its own explainer is only half read while pickle opens that. It then fails,
    or predicts something else.
    """
    version, kept = packed["version"], packed["ingredients"]
    origin = f"This Explainer was pickled by kinshap {version}, and this is {__version__}"
    if kept["format"] > ingredients.FORMAT:
        raise ValueError(f"{origin}, which can't read that form. Upgrade kinshap.")
    try:
        planner = refit(kept, n_jobs)
        is_same = np.allclose(planner.problem.outputs, kept["outputs"], rtol=1e-5, atol=0)
        obstacle = None if is_same else "the model's predictions differ from those in the pickle"
    except Exception as error:
        obstacle = f"{type(error).__name__}: {error}"
    when = "was fitted again" if obstacle is None else "will be fitted again on first use"
    warnings.warn(
        f"{origin}. It {when}, from its own model, background and options, so sampled values can "
        "move. Pickle it again to skip this step."
        + ("" if obstacle is None else f" Fitting it on opening gave: {obstacle}"),
        stacklevel=3,
    )
    return planner if obstacle is None else kept


def _shared(kept: Ingredients, model: Any) -> list[Any]:
    """Stored once. joblib would write an array again wherever it meets it."""
    return [model, *(kept[name] for name in ("matrix", "weights", "outputs"))]
