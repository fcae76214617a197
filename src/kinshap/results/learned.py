"""What every output says of learned values, so that they never pass for exact ones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

SCORES = {"cosine": "cosine", "spearman": "Spearman", "r2": "R²"}


def is_learned(info: Mapping[str, Any]) -> bool:
    return info.get("method") == "learned"


def score(value: float) -> str:
    """Rounded down, so that only a perfect score reads as 1."""
    return f"{math.floor(value * 1000 + 1e-9) / 1000:.3f}".replace("-", "−")


def fidelity_scores(fidelity: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {score(fidelity[key])}" for key, name in SCORES.items())


def fidelity_line(fidelity: Mapping[str, Any]) -> str:
    rows = f"{fidelity['n_rows']:,} validation row{'s' * (fidelity['n_rows'] != 1)}"
    return f"Fidelity on {rows}: {fidelity_scores(fidelity)}"


def caveat(info: Mapping[str, Any]) -> str:
    return f"The values are learned, not exact. {fidelity_line(info['fidelity'])}."


def frame_heading(info: Mapping[str, Any]) -> str | None:
    """The name of a frame's columns, which pandas prints, as it doesn't print `attrs`."""
    return f"learned, R² {score(info['fidelity']['r2'])}" if is_learned(info) else None
