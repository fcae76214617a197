"""skops files, of which only types that are known to be safe load unasked."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import skops.io
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree._tree import Tree

from kinshap.cli.run import first_line

_SAFE = {
    "collections.OrderedDict",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    # Histogram boosting binds check_array. skops audits whatever a partial binds.
    "functools.partial",
    "sklearn.utils.validation.check_array",
    # skops leaves trees out because nothing checks their nodes' indices. `_is_sound` does.
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
}


def load_skops(path: Path, data: bytes, trusted: Sequence[str]) -> Any:
    try:
        types = skops.io.get_untrusted_types(data=data)
        unknown = sorted(set(types) - _SAFE - set(trusted))
        model = None if unknown else skops.io.loads(data, trusted=types)
    # A damaged archive can fail anywhere in the classes that it rebuilds.
    except Exception as error:
        raise ValueError(
            f"{path} doesn't load as a skops model ({first_line(error)}). Copy it again, or "
            "install the versions of the libraries that saved it."
        ) from error
    if unknown:
        flags = shlex.join(word for name in unknown for word in ("--trust", name))
        raise ValueError(
            f"{path} holds types that are not known to be safe, and that could run code. If you "
            f"trust them, add: {flags}"
        )
    if not all(_is_sound(tree, width) for tree, width in _trees(model, 0, set())):
        raise ValueError(f"{path} holds a tree whose nodes point outside it. Save the model again.")
    return model


def _trees(part: Any, width: int, seen: set[int]) -> Iterator[tuple[Any, int]]:
    """Every tree inside a model, with the number of columns that its estimator takes."""
    if id(part) in seen:
        return
    seen.add(id(part))
    members: Any = ()
    if isinstance(part, Tree | TreePredictor):
        yield part, width
    elif isinstance(part, dict):
        members = part.values()
    elif isinstance(part, list | tuple):
        members = part
    elif isinstance(part, np.ndarray):
        members = part.flat if part.dtype == object else ()
    elif not isinstance(part, type) and hasattr(part, "__dict__"):
        members, width = vars(part).values(), vars(part).get("n_features_in_", width)
    for member in members:
        yield from _trees(member, width, seen)


def _is_sound(tree: Any, width: int) -> bool:
    if isinstance(tree, Tree):
        if not 0 < tree.node_count <= tree.capacity:
            return False
        left, right, feature = tree.children_left, tree.children_right, tree.feature
        splits = np.flatnonzero(left != -1)
    else:
        nodes = tree.nodes
        left, right, feature = nodes["left"], nodes["right"], nodes["feature_idx"]
        splits = np.flatnonzero(nodes["is_leaf"] == 0)
        sets = nodes["bitset_idx"][splits][nodes["is_categorical"][splits] != 0]
        if not len(nodes) or (sets >= len(tree.raw_left_cat_bitsets)).any():
            return False
    children, read = np.array([left[splits], right[splits]]), feature[splits]
    return bool(((children > splits) & (children < len(left)) & (read >= 0) & (read < width)).all())
