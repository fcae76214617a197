"""skops files, of which only types that are known to be safe load unasked."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import skops.io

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
}
"""Trees are not among them. scikit-learn follows their indices unchecked, and no check of ours can
vouch for them, because the file also sets the sizes that they would be checked against."""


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
            f"{path} holds types that skops can't vouch for, and that a crafted file could misuse. "
            f"If you trust the file's source, add: {flags}"
        )
    return model
