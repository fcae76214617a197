"""The files that a name on the command line stands for: one, a folder of them, or a glob."""

from __future__ import annotations

import glob
import os
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_WILDCARD = re.compile(r"[*?[]")
_NUMBERS = ((int, r"-?(0|[1-9][0-9]{0,17})"), (float, r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?"))
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"


def is_glob(path: Path) -> bool:
    return not path.exists() and _WILDCARD.search(str(path)) is not None


def list_files(path: Path) -> list[Path]:
    """In the order of their names, with 2 before 10. Names that begin with . or _ are skipped."""
    if is_glob(path):
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        fixed = next(k for k, name in enumerate(path.parts) if _WILDCARD.search(name))
        tops = [each for each in found if not any(map(_is_hidden, each.parts[fixed:]))]
    elif path.is_dir():
        tops = [path]
    else:
        return [path]
    files = sorted({file for top in tops for file in _below(top)}, key=_by_number)
    if not files:
        raise ValueError(f"{path} holds or matches no files. Check the name.")
    return files


def would_list(path: Path, target: Path) -> bool:
    """Whether a new file at the real path `target` would be among those of a folder or a glob."""
    source = Path(os.path.realpath(path))
    places = (target, *target.parents)
    if not is_glob(path):
        return source in target.parents
    if "**" in source.parts:
        pattern = str(source).replace(f"**{os.sep}", "*")
        return any(fnmatch(str(place), pattern) for place in places)
    return any(place.match(str(source)) for place in places)


def hive_columns(file: Path) -> dict[str, str | None]:
    """The columns that folders such as `year=2024` stand for."""
    pairs = (name.split("=", 1) for name in file.parent.parts if "=" in name[1:])
    return {unquote(key): None if text == _HIVE_GAP else unquote(text) for key, text in pairs}


def with_numbers(folders: list[dict[str, str | None]]) -> list[dict[str, Any]]:
    """Beside Parquet's own types, such a column holds numbers if it does so in every folder."""
    kinds: dict[str, type] = {}
    for name in {name for columns in folders for name in columns}:
        texts = {text for columns in folders if (text := columns.get(name)) is not None}
        fitting = (kind for kind, form in _NUMBERS if all(re.fullmatch(form, t) for t in texts))
        kinds[name] = next(fitting, str)
    return [
        {name: None if text is None else kinds[name](text) for name, text in columns.items()}
        for columns in folders
    ]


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
