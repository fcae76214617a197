"""The options that all the estimators have: their checks, the device and the seed."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch

from kinshap.methods.base import check_count

_GENERATORS = threading.RLock()


def check_options(model: Any) -> None:
    check_choice("masking", model.masking, ("baseline", "marginal"))
    check_choice("training", model.training, ("staged", "joint"))
    check_count("n_coalitions", model.n_coalitions, least=2)
    if model.n_coalitions % 2:
        raise ValueError(
            f"n_coalitions is {model.n_coalitions}. Pass an even number: they come in pairs."
        )
    optional = ("batch_size", "refine_steps", "learning_rate")
    for name, value in model.get_params().items():
        if value is None and name in optional:
            continue
        number = value if isinstance(value, Real) else np.nan
        if name in ("max_epochs", "patience", "batch_size", "refine_steps"):
            check_count(name, value, least=1)
        elif name in ("beta", "weight_decay") and not 0 <= float(number) < np.inf:
            raise ValueError(f"{name} is {value!r}. Pass a number of 0 or more.")
        elif name in ("learning_rate", "validation_fraction") and not 0 < float(number) < 1:
            raise ValueError(f"{name} is {value!r}. Pass a number between 0 and 1.")


def check_choice(option: str, given: Any, choices: tuple[str, ...]) -> None:
    if given not in choices:
        names = ", ".join(f'"{choice}"' for choice in choices)
        raise ValueError(f"{option} is {given!r}. Choose one of {names}.")


def find_device(device: Any) -> torch.device:
    has_gpu = torch.cuda.is_available()
    name = ("cuda" if has_gpu else "cpu") if device == "auto" else str(device)
    n_gpus = torch.cuda.device_count() if has_gpu else 0
    if name not in ["cpu", *["cuda"] * has_gpu, *(f"cuda:{k}" for k in range(n_gpus))]:
        raise ValueError(
            f'device is {name!r}, which is not available. Pass "auto", "cpu" or, with a GPU '
            'that torch sees, "cuda" or "cuda:N".'
        )
    return torch.device(name)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Layers draw from torch's global generators, so those are seeded, and then put back.

    Fits in several threads take turns, or each would draw the others' numbers.
    """
    with _GENERATORS, torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
