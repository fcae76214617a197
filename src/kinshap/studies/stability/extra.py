"""The packages of the `stability` extra."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def import_extra(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{purpose} needs the "stability" extra ({error}). Install it with: '
            'pip install "kinshap[stability]"'
        ) from error
