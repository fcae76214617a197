"""The `info` of a result that was made from others."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kinshap.results import learned
from kinshap.results.text import assumed_models, given_orders

if TYPE_CHECKING:
    from kinshap.explanation import Explanation

Info = dict[str, Any]

_LISTED = ("method", "dependence", "model", "output")
"""Where sources differ in one of these, the result names them all."""
_WHOLE = {"weight": 1}


def with_step(explanation: Explanation, step: str, **details: Any) -> Info:
    """`steps` lists what was done to the values since they were computed."""
    info = explanation.info
    if "steps" not in info:
        info["groups"] = {name: own for name, own in explanation.feature_columns.items() if own}
    return info | {"steps": [*info.get("steps", ()), {"step": step, **details}]}


def merge_info(infos: list[Info]) -> tuple[Info, list[Info]]:
    """What holds for the result, and what holds for each of its sources alone."""
    common = {
        key: value
        for key, value in infos[0].items()
        if key not in ("parts", "terms") and all(info.get(key, ...) == value for info in infos)
    }
    own = [{key: value for key, value in info.items() if key not in common} for info in infos]
    for key in _LISTED:
        if key not in common and (names := [str(info[key]) for info in infos if info.get(key)]):
            distinct = dict.fromkeys(name for each in names for name in each.split(" and "))
            common[key] = " and ".join(distinct)
    common.setdefault("question", "mixed")
    orders = [given_orders(info) for info in infos]
    if any(each != orders[0] for each in orders):
        common |= {"question": "mixed", "given_orders": [line for each in orders for line in each]}
        common.pop("causal_order", None)
    assumed = sorted({name for info in infos for name in assumed_models(info)})
    if assumed != assumed_models(common):
        common["assumed_models"] = assumed
    if learners := list(filter(learned.is_learned, infos)):
        worst = min(learners, key=lambda info: info["fidelity"]["r2"])
        common |= {key: worst[key] for key in ("method", "fidelity")}
    return common, own


def weighted(info: Info, weight: float) -> Info:
    """`terms` lists the models of a weighted sum. No command gives that sum again."""
    terms = [term | {"weight": weight * term["weight"]} for term in info.get("terms", [_WHOLE])]
    return {key: value for key, value in info.items() if key != "command"} | {"terms": terms}


def summed(first: Info, second: Info, sign: int) -> Info:
    weights, infos = zip(*_terms(first, 1), *_terms(second, sign), strict=True)
    common, own = merge_info(list(infos))
    common.pop("command", None)
    return common | {"terms": [{"weight": w} | info for w, info in zip(weights, own, strict=True)]}


def _terms(info: Info, sign: int) -> list[tuple[float, Info]]:
    """The weight and the whole info of each model in a sum."""
    shared = {key: value for key, value in info.items() if key != "terms"}
    return [
        (sign * term["weight"], shared | {k: v for k, v in term.items() if k != "weight"})
        for term in info.get("terms", [_WHOLE])
    ]


def check_same_scale(first: Info, second: Info, action: str) -> None:
    scales = [repr(info["scale"]) for info in (first, second)]
    if scales[0] != scales[1]:
        raise ValueError(
            f"One explanation is on the scale {scales[0]} and the other on {scales[1]}, so they "
            f"can't {action}. Explain both with the same output=, or rescale both to one scale."
        )
