"""The files that commands write: checked before the work, and written whole or not at all."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from kinshap.atomic import atomic_write

if TYPE_CHECKING:
    import pandas as pd

    from kinshap.explanation import Explanation

PICTURES = ("png", "svg", "pdf")

_FORMULA = re.compile(r"\s*[-+=@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def kind_of(path: Path) -> str:
    return path.suffix.lower().lstrip(".")


def check_outputs(outputs: Sequence[Path], kinds: Collection[str], inputs: Sequence[Path]) -> None:
    """Refuse now whatever could not be written after the work."""
    targets = [Path(os.path.realpath(path.expanduser())) for path in outputs]
    for path, target in zip(outputs, targets, strict=True):
        for source in inputs:
            if target.exists() and source.exists() and target.samefile(source):
                raise ValueError(f"--out {path} is the input {source}. Choose another name.")
        if kind_of(path) not in kinds:
            endings = ", ".join(f".{kind}" for kind in kinds)
            raise ValueError(f"--out {path} has to end in one of {endings}.")
        if targets.count(target) > 1:
            raise ValueError(f"--out names {target} twice. Give each output its own file.")
        if not target.parent.is_dir():
            raise ValueError(f"The folder of --out {path} doesn't exist. Create it first.")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise ValueError(f"--out {path} is a folder or is read-only. Choose another name.")
        try:
            TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise ValueError(
                f"Can't write to the folder of --out {path}: {error.strerror}. Choose another."
            ) from error


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Parquet, or CSV whose text no spreadsheet runs. The index is not written."""
    with atomic_write(path) as file:
        if kind_of(path) == "parquet":
            frame.to_parquet(file, index=False)
            return
        inert = frame.copy(deep=False)
        for k, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biufM":
                inert.isetitem(k, frame.iloc[:, k].astype(object).map(_as_text))
        # With both marks in the line end, a cell that holds either of them is quoted.
        inert.to_csv(file, index=False, header=list(map(_as_text, frame)), lineterminator="\r\n")


def write_plot(axes: Any, path: Path) -> None:
    import matplotlib.pyplot as plt

    with atomic_write(path) as file:
        axes.figure.savefig(file, format=kind_of(path), dpi=150)
    plt.close(axes.figure)


def write_explanation(explanation: Explanation, path: Path) -> None:
    """The saved form for Parquet. CSV has one line a row too, and names its question and scale."""
    if kind_of(path) == "parquet":
        explanation.save(path)
        return
    import pandas as pd

    from kinshap.results.text import question

    n_rows, info = len(explanation), explanation.info
    ends = (
        [f":{name}" for name in explanation.output_names] if len(explanation.shape) == 3 else [""]
    )
    features = [f":{name}{end}" for name in explanation.feature_names for end in ends]
    arrays = (
        ("prediction", ends, explanation.predictions),
        ("base_value", ends, explanation.base_values),
        ("value", features, explanation.values),
        ("std_error", features, explanation.std_errors),
    )
    index = explanation.index
    labels = index.to_frame(index=False)
    parts = [labels.set_axis([name or "row" for name in index.names], axis=1)]
    for prefix, names, array in arrays:
        parts.append(pd.DataFrame(array.reshape(n_rows, -1), columns=names).add_prefix(prefix))
    parts.append(explanation.data.reset_index(drop=True).add_prefix("data:"))
    about = {"converged": explanation.converged, "question": question(info), "scale": info["scale"]}
    write_table(pd.concat([*parts, pd.DataFrame(about)], axis=1), path)


def _as_text(cell: Any) -> Any:
    """Spreadsheets show what follows an apostrophe as it is."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMERAL.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
