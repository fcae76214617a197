"""Opening a ViaSHAP model's file. torch is imported only once there is one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kinshap._runtime.workers import count_threads
from kinshap.cli.extras import check_extra
from kinshap.cli.options import Reading
from kinshap.cli.reading.columns import NUMBER, Need


def is_safetensors(start: bytes) -> bool:
    """Such a file begins with its header's length in eight bytes, and then that JSON."""
    return start[4:9] == b"\0\0\0\0{"


def holds_via(path: Path | None) -> bool:
    if path is None or not path.is_file():
        return False
    with path.open("rb") as file:
        return is_safetensors(file.read(9))


def check_torch(needer: str) -> None:
    check_extra(needer, "torch", "torch", "safetensors")


def load_via(path: Path) -> Any:
    check_torch(f"The safetensors model {path}")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe, and a safetensors model has to be a file. Save it.")
    from kinshap import via

    model = via.load(path)
    if isinstance(model, via.ViaSHAPImageClassifier):
        raise ValueError(
            f"{path} is a model of images, and the command reads tables. In Python, call "
            "kinshap.via.load(path).explain(images)."
        )
    return model


def save_via(model: Any, path: Path, reading: Reading) -> None:
    """The file keeps --missing, or a later -999 would pass for a number."""
    if reading.missing:
        model._info["missing"] = list(reading.missing)
    model.save(path)


def as_in_training(model: Any, reading: Reading) -> Reading:
    return replace(reading, missing=[*model._info.get("missing", ()), *(reading.missing or ())])


def via_needs(model: Any, is_text: bool) -> list[Need]:
    """Each column in the type that it had in training. `is_text` says how a table holds them."""
    needs = []
    for feature in model._reader.features:
        if hasattr(feature, "levels"):
            labels = tuple(level for level in feature.levels if level is not None)
            needs.append(Need("label", labels or None, pools_rare=feature.has_rare))
        elif feature.unit == "number":
            needs.append(NUMBER)
        elif is_text:
            raise ValueError(
                f"The model reads {feature.name!r} as {feature.unit}s, which the command never "
                "parses from text. Pass Parquet, which keeps their type."
            )
        else:
            needs.append(Need("date"))
    return needs


@contextmanager
def torch_threads(n_jobs: int | None) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(before if n_jobs is None else count_threads(n_jobs))
    try:
        yield
    finally:
        torch.set_num_threads(before)
