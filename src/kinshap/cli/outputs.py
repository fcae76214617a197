"""The files that commands write: checked before the work, and written whole or not at all."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, BinaryIO

from kinshap.cli.reading.listing import list_files, would_list
from kinshap.io.atomic import atomic_write

if TYPE_CHECKING:
    import pandas as pd

    from kinshap.batch.saved import SavedExplanation
    from kinshap.explanation import Explanation

PICTURES = ("png", "svg", "pdf")

_FORMULA = re.compile(r"\s*[-+=@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def kind_of(path: Path) -> str:
    return path.suffix.lower().lstrip(".")


def is_folder(path: Path) -> bool:
    """Whether an --out of `explain` names a folder of parts."""
    return not path.suffix or (path.is_dir() and kind_of(path) not in ("parquet", "csv", "html"))


def check_outputs(
    outputs: Sequence[Path], kinds: Collection[str], inputs: Sequence[Path], *, folder: bool = False
) -> None:
    """Refuse now whatever could not be written after the work. `folder` allows one folder."""
    targets = [Path(os.path.realpath(path.expanduser())) for path in outputs]
    if folder and len(folders := list(filter(is_folder, outputs))) > 1:
        raise ValueError(f"--out names the folders {folders[0]} and {folders[1]}. Keep one.")
    for path, target in zip(outputs, targets, strict=True):
        _check_apart(path, target, inputs)
        if folder:
            _check_parts_apart(path, target, inputs)
        as_folder = folder and is_folder(path)
        if not as_folder and kind_of(path) not in kinds:
            endings = ", ".join(f".{kind}" for kind in kinds)
            other = ", or be a folder, which is new only if its name has no dot" * folder
            raise ValueError(f"--out {path} has to end in one of {endings}{other}.")
        if targets.count(target) > 1:
            raise ValueError(f"--out names {target} twice. Give each output its own file.")
        if target.parent in targets:
            raise ValueError(f"--out {path} is in the folder of the parts. Put it beside that.")
        if not target.parent.is_dir():
            raise ValueError(f"The folder of --out {path} doesn't exist. Create it first.")
        if as_folder and target.is_file():
            raise ValueError(f"--out {path} names a folder, but is a file. Choose another name.")
        is_right_kind = target.is_dir() if as_folder else target.is_file()
        if target.exists() and not (is_right_kind and os.access(target, os.W_OK)):
            raise ValueError(f"--out {path} is a folder or is read-only. Choose another name.")
        try:
            TemporaryFile(dir=target if target.is_dir() else target.parent).close()
        except OSError as error:
            raise ValueError(
                f"Can't write to the folder of --out {path}: {error.strerror}. Choose another."
            ) from error


def _check_apart(path: Path, target: Path, inputs: Sequence[Path]) -> None:
    for source in inputs:
        for file in (source, *list_files(source)) if target.exists() else ():
            if file.exists() and target.samefile(file):
                raise ValueError(f"--out {path} is the input {file}. Choose another name.")
        if would_list(source, target):
            raise ValueError(f"--out {path} would be part of the input {source}. Put it elsewhere.")


def _check_parts_apart(path: Path, target: Path, inputs: Sequence[Path]) -> None:
    """A glob that matches the parts would read them as rows the next time."""
    from kinshap.batch.folder import part_name, work_folder

    parts = target if is_folder(path) else work_folder(path.expanduser()).resolve()
    for source in inputs:
        if would_list(source, parts / part_name(0)):
            raise ValueError(
                f"The parts of --out {path} would be part of the input {source}. Put it elsewhere."
            )


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Parquet, or CSV whose text no spreadsheet runs. The index is not written."""
    with atomic_write(path) as file:
        if kind_of(path) == "parquet":
            frame.to_parquet(file, index=False)
        else:
            _write_csv([frame], file)


def _write_csv(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        inert = frame.copy(deep=False)
        for k, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biufM":
                inert.isetitem(k, _as_texts(frame.iloc[:, k]))
        header = False if number else list(map(_as_text, frame))
        # With both marks in the line end, a cell that holds either of them is quoted.
        inert.to_csv(file, index=False, header=header, lineterminator="\r\n")


def write_plot(axes: Any, path: Path) -> None:
    import matplotlib.pyplot as plt

    with atomic_write(path) as file:
        axes.figure.savefig(file, format=kind_of(path), dpi=150)
    plt.close(axes.figure)


def write_explanation(explanation: Explanation | SavedExplanation, path: Path) -> None:
    """The saved form for Parquet. CSV has one line a row too, and names its question and scale."""
    if kind_of(path) == "parquet":
        explanation.save(path)
        return
    parts = explanation.parts() if hasattr(explanation, "parts") else [explanation]
    with atomic_write(path) as file:
        _write_csv(map(_as_lines, parts), file)


def _as_lines(explanation: Explanation) -> pd.DataFrame:
    import pandas as pd

    from kinshap.results.learned import SCORES, is_learned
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
        parts.append(
            pd.DataFrame(array.reshape(n_rows, len(names)), columns=names).add_prefix(prefix)
        )
    parts.append(explanation.data.reset_index(drop=True).add_prefix("data:"))
    about = {"converged": explanation.converged, "question": question(info), "scale": info["scale"]}
    if is_learned(info):
        about |= {f"fidelity:{name}": info["fidelity"][name] for name in SCORES}
    return pd.concat([*parts, pd.DataFrame(about)], axis=1)


def _as_texts(cells: pd.Series) -> pd.Series:
    """`map` would infer a type from each part's own cells."""
    import pandas as pd

    return pd.Series(list(map(_as_text, cells.astype(object))), cells.index, dtype=object)


def _as_text(cell: Any) -> Any:
    """Spreadsheets show what follows an apostrophe as it is."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMERAL.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
