"""The files that names on the command line stand for, checked before any work is done."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile

PICTURES = ("png", "svg", "pdf")

_WILDCARD = re.compile(r"[*?[]")
_NOT_PLAIN_FOLDERS = {
    "_delta_log": "a Delta Lake table",
    "metadata/*.metadata.json": "an Iceberg table",
    ".hoodie": "a Hudi table",
    "delta_[0-9]*_[0-9]*": "a transactional Hive table",
    "snapshot/snapshot-*": "a Paimon table",
    "_spark_metadata": "the output of a Spark stream",
    "_temporary": "the output of a job that has not finished",
}
"""By what such a folder holds. Only its own log says which of its files are the table's."""


def _is_glob(path: Path) -> bool:
    return not path.exists() and _WILDCARD.search(str(path)) is not None


def fixed_part(path: Path) -> Path:
    """The path, or for a glob the folder above its first wildcard."""
    names = takewhile(lambda name: not _WILDCARD.search(name), path.parts)
    return Path(*names) if _is_glob(path) else path


def without_folders(paths: Sequence[Path]) -> Callable[[str], str]:
    """Shortens these absolute paths to their names in any text, since folders name people."""
    roots = {fixed_part(path) for path in paths if path.is_absolute()}
    names = {str(root): root.name for root in roots if root.name}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return lambda text: re.sub(pattern, lambda found: names[found[0]], text) if names else text


def list_files(path: Path) -> list[Path]:
    """In the order of their names, with 2 before 10. Names that begin with . or _ are skipped."""
    root = fixed_part(path)
    if _is_glob(path):
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        tops = [each for each in found if not any(map(_is_hidden, each.parts[len(root.parts) :]))]
    elif path.is_dir():
        tops = [path]
    else:
        return [path]
    files = sorted({file for top in tops for file in _below(top)}, key=_by_number)
    if not files:
        raise ValueError(f"{path} holds or matches no files. Check the name.")
    return files


def check_plain_folders(path: Path, files: Sequence[Path]) -> None:
    """Refuse a folder whose files may include rows that were replaced, or lack some."""
    top = Path(os.path.abspath(fixed_part(path)))  # noqa: PTH100
    # A partition, or Iceberg's folder of data, is part of the table above it.
    while "=" in top.name or top.name == "data":
        top = top.parent
    above = {folder for file in files for folder in Path(os.path.abspath(file)).parents}  # noqa: PTH100
    for folder in (each for each in above if each.is_relative_to(top)):
        for mark, kind in _NOT_PLAIN_FOLDERS.items():
            if any(folder.glob(mark)):
                raise ValueError(
                    f"{path} is in {kind} (it has {mark}), so its files may hold rows that were "
                    "replaced or deleted, or lack some. Export the table's current rows as "
                    "Parquet, and pass those."
                )


def _below(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    shown = (entry for entry in path.iterdir() if not _is_hidden(entry.name))
    return [file for entry in shown for file in _below(entry)]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and name != ".." and "=" not in name


def _by_number(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split("([0-9]+)", str(path))
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], str(path)


def _would_list(path: Path, target: Path) -> bool:
    """Whether a new file at the real path `target` would be among those of a folder or a glob."""
    source = Path(os.path.realpath(path))
    places = (target, *target.parents)
    if not _is_glob(path):
        return source in target.parents
    if "**" in source.parts:
        pattern = str(source).replace(f"**{os.sep}", "*")
        return any(fnmatch(str(place), pattern) for place in places)
    return any(place.match(str(source)) for place in places)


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
        if _would_list(source, target):
            raise ValueError(f"--out {path} would be part of the input {source}. Put it elsewhere.")


def _check_parts_apart(path: Path, target: Path, inputs: Sequence[Path]) -> None:
    """A glob that matches the parts would read them as rows the next time."""
    from kinshap.batch.folder import part_name, work_folder

    parts = target if is_folder(path) else work_folder(path.expanduser()).resolve()
    for source in inputs:
        if _would_list(source, parts / part_name(0)):
            raise ValueError(
                f"The parts of --out {path} would be part of the input {source}. Put it elsewhere."
            )
