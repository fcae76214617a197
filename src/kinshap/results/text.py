"""Words that every output shares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap.results import learned

if TYPE_CHECKING:
    from kinshap._runtime.arrays import Floats
    from kinshap.explanation import Explanation

_ROUNDING = 1e-5
"""A float32 model's values add up no more closely than this share of its output."""
_SUMMARY_LINES = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def question(info: Mapping[str, Any]) -> str:
    """Which question the values answer, such as "conditional (copula)" or "baseline (learned)"."""
    asked = info["question"]
    is_named = (
        asked != "game" and info.get("method") != "learned" and info.get("dependence") != asked
    )
    notes = [info.get("dependence") if is_named else None, learned.is_learned(info) and "learned"]
    name, note = asked.replace("_", "-"), ", ".join(filter(None, notes))
    return f"{name} ({note})" if note else name


def printable(name: Any, most: int) -> str:
    """Users' text on one line, without control characters, and cut in the middle if long."""
    line = "".join(c if c.isprintable() else " " for c in str(name))
    tail = (most - 1) // 2
    return line if len(line) <= most else f"{line[: most - 1 - tail]}…{line[-tail:]}"


def unattributed(explanation: Explanation) -> float:
    """The most by which a row's values miss its prediction, or 0 if that is only rounding."""
    return float(row_residuals(explanation).max(initial=0))


def row_residuals(explanation: Explanation) -> Floats:
    """`unattributed` for each row and output."""
    values, base = explanation.values, explanation.base_values
    residuals = np.abs(explanation.predictions - base - values.sum(axis=1))
    sizes = np.maximum(np.abs(base), np.abs(values).max(axis=1, initial=0))
    return np.where(residuals > _ROUNDING * sizes, residuals, 0.0)


def summary(explanation: Explanation) -> str:
    info, (rows, features, *outputs) = explanation.info, explanation.shape
    sizes = [counted(rows, "row"), counted(features, "feature")]
    sizes += [counted(count, "output") for count in outputs]
    lines = [f"Explanation of {' × '.join(sizes)}"]
    lines.append(f"  question: {question(info)}; scale: {info['scale']}; method: {info['method']}")
    lines.append(f"  output: {printable(', '.join(explanation.output_names), 80)}")
    if is_learned := learned.is_learned(info):
        lines.append(f"  {learned.caveat(info)}")
    if count := explanation.n_omitted:
        lines.append(f"  {counted(count, 'feature')} sliced away: the rest don't add up")
    if not rows:
        return "\n".join(lines)
    largest = explanation.std_errors.max()
    errors = f"largest standard error {largest:.2g}" if largest or is_learned else "exact"
    lines.append(f"  errors: {'unknown (biased method)' if np.isnan(largest) else errors}")
    if not explanation.n_omitted and (residual := unattributed(explanation)):
        lines.append(f"  values don't add up: they miss the prediction by up to {residual:.3g}")
    if count := rows - int(explanation.converged.sum()):
        lines.append(f"  {counted(count, 'row')} did not converge")
    strength = np.abs(explanation.values).reshape(rows, features, -1).mean(axis=(0, 2))
    signed = rows == 1 and not outputs
    shown = explanation.values[0] if signed else strength
    top = np.argsort(-strength, kind="stable")[:_SUMMARY_LINES]
    names = [printable(explanation.feature_names[k], 40) for k in top]
    width = max(map(len, names))
    lines.append("  values:" if signed else "  mean |value|:")
    lines += [f"    {name:<{width}}  {shown[k]: .4g}" for name, k in zip(names, top, strict=True)]
    if features > len(top):
        lines.append(f"    and {features - len(top):,} more")
    return "\n".join(lines)
