"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

DRAFTS = ".kinshap-*.part"
"""The pattern of the files that a killed process leaves behind."""


def drafts_of(target: Path) -> str:
    """The pattern of one file's drafts. Its own name may be too long to be part of theirs."""
    return DRAFTS.replace("*", f"{zlib.crc32(os.fsencode(target.name)):08x}-*")


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], opener: Callable[[Path], Any] | None = None
) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block has ended without an error.

    `opener` opens the draft for a library that has files of its own, as Arrow has.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: its folder doesn't exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Can't write {path}: it is a folder or a device. Name a file.")
    draft = target.with_name(drafts_of(target).replace("*", uuid.uuid4().hex))
    try:
        with draft.open("xb") as file:
            with opener(draft) if opener else nullcontext(file) as opened:
                if target.exists():
                    shutil.copymode(target, draft)
                yield opened
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # A full disk names no file.
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
