"""KernelSHAP on coalitions and their complements, which is what the published errors fit."""

import published
from measuring import BASELINE, DRAWS, Batch, measure, number, score

from kinshap.methods import Divisive, Kernel
from kinshap.studies import metrics

_COALITIONS = (50, 100, 150, 200)
_UNSCALED = "Unscaled, Gaussian, 3"
HEADER = ["Experiment", "MAE, 50", *(f"Skill, {k}" for k in _COALITIONS[1:]), "Unscaled's skill"]


def line(batches: list[Batch], table: int) -> list[str]:
    """Ours against the paired KernelSHAP on 50, with the published figures in brackets."""
    skills = published.SKILL[table]
    methods = {f"KernelSHAP, {k}": Kernel(n_coalitions=k, n_draws=DRAWS) for k in _COALITIONS}
    methods |= {_UNSCALED: Divisive(max_leaf_size=3, join="none", n_draws=DRAWS)}
    errors = {k: measure(batches, method=m).mae for k, m in methods.items() if k in skills}
    cells = [f"{number(errors[BASELINE])} ({number(published.MAE[table][BASELINE])})"]
    for label in list(methods)[1:]:
        if label in errors:
            skill = metrics.skill_score(errors[label], errors[BASELINE])
            cells.append(f"{score(skill)} ({score(skills[label])})")
        else:
            cells.append("")
    return cells
