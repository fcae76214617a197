"""Results as Markdown, beside the published figures."""

import numpy as np
import published
from measuring import AUTO, BASELINE, Result, markdown, number, score

from kinshap.studies import metrics

Results = dict[str, Result]


def skill(results: Results, label: str) -> float:
    return metrics.skill_score(results[label].mae, results[BASELINE].mae)


def errors(results: Results, table: int) -> str:
    lines = [
        [
            label,
            number(result.mae),
            number(published.MAE[table].get(label)),
            score(skill(results, label)),
            score(published.SKILL[table].get(label)),
            number(result.row_errors.max()),
        ]
        for label, result in results.items()
    ]
    return markdown(["Method", "MAE", "Published", "Skill", "Published", "Worst row's MAE"], lines)


def run_times(linear: list[Results], exact_seconds: float) -> str:
    lines = [["Exact, closed form", "", number(1000 * exact_seconds)]]
    lines[0].append(number(1000 * published.SECONDS["Exact"]))
    for label in linear[0]:
        evaluations = np.mean([results[label].joined("n_evaluations") for results in linear])
        seconds = np.mean([results[label].seconds for results in linear])
        then = 1000 * published.SECONDS[label] if label in published.SECONDS else None
        lines.append([label, number(evaluations), number(1000 * seconds), number(then)])
    return markdown(["Method", "Evaluations a row", "CPU ms a row", "Published ms"], lines)


def ranks(results: Results) -> str:
    lines = []
    for label, result in results.items():
        values = result.joined("values")
        lines.append(
            [
                label,
                number(result.mae),
                score(skill(results, label)),
                score(metrics.kendall_tau(values, result.truth)),
                score(metrics.top_k_agreement(values, result.truth, 3)),
                f"{np.abs(result.gaps).mean():.2f}",
                number(1000 * result.seconds),
            ]
        )
    header = ["Method", "MAE", "Skill", "Kendall's tau", "Top 3", "Gap", "CPU ms a row"]
    return markdown(header, lines)


def summary(experiments: dict[str, Results], numbers: dict[str, int]) -> str:
    lines = []
    for title, results in experiments.items():
        skills = published.SKILL.get(numbers.get(title), {})
        kernels = [label for label in skills if label.startswith("KernelSHAP")]
        additive = {label: r for label, r in results.items() if label.startswith("Additive")}
        ratios = [
            r.mae / results[k.replace("Additive", "Unscaled")].mae for k, r in additive.items()
        ]
        auto, baseline = results[AUTO], results[BASELINE]
        lines.append(
            [
                title,
                score(max((abs(skill(results, k) - skills[k]) for k in kernels), default=None)),
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                f"{max(np.abs(r.gaps).max() for r in additive.values()):.0e}",
                f"{auto.mae / baseline.mae:.3f}",
                score(auto.seconds / baseline.seconds),
            ]
        )
    header = [
        "Experiment",
        "KernelSHAP's skill: widest miss",
        "Additive MAE / unscaled",
        "Additive: widest gap",
        "`auto` MAE / KernelSHAP 50",
        "`auto` time / KernelSHAP 50",
    ]
    return markdown(header, lines)
