"""`kinshap interactions`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.commands.explain import build_explainer
from kinshap.cli.options import (
    Computing,
    Names,
    Reading,
    Sources,
    Spreading,
)
from kinshap.cli.paths import check_outputs, is_folder
from kinshap.cli.run import Run


def interactions(
    run: Run,
    *,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .parquet or .csv file, or a folder. Repeatable."),
    ] = None,
    sources: Sources,
    pairs: Annotated[
        Names,
        Option(metavar="A,B|N", help="A pair (repeatable), or the N strongest. All by default."),
    ] = None,
    dependence: Annotated[
        str, Option(metavar="NAME", help="How unknown features are filled in: auto, marginal, ...")
    ] = "auto",
    method: Annotated[
        str, Option(metavar="NAME", help="auto, or exact to evaluate every coalition.")
    ] = "auto",
    tolerance: Annotated[
        float | None, Option(metavar="SHARE", help="The error to reach in each half of a pair.")
    ] = None,
    max_evaluations: Annotated[
        int | None, Option(metavar="N", help="The cap a row, for values and pairs together.")
    ] = None,
    computing: Computing,
    spreading: Spreading,
    reading: Reading,
) -> None:
    """Split each row's Shapley values into main effects and interactions of pairs.

    The model and the tables are given as for `kinshap explain`, and a run resumes in the same way.
    Use --dependence marginal to see what the model itself does.
    """
    out = out or []
    check_outputs(out, ("parquet", "csv"), sources.paths, folder=True)

    from kinshap.cli.case import check_names, load_case
    from kinshap.cli.explaining import Job, dask_client, describe_inputs, fingerprint
    from kinshap.cli.outputs import summarise, write_explanation
    from kinshap.pairs import PairExplainer
    from kinshap.tables import Players

    check_names([dependence], [method])
    asked: dict[str, Any] = {"tolerance": tolerance, "max_evaluations": max_evaluations}
    with dask_client(spreading.scheduler) as client:
        case = load_case(run, sources, reading, computing, in_parts=True)
        names = Players.from_groups(case.tables.names, case.options["groups"]).names
        asked["pairs"] = _read_pairs(pairs or [], list(names))
        inputs = describe_inputs(case, sources) if out else {}
        settings = {"dependence": dependence, "method": method, "pairs": asked["pairs"] or "all"}
        identity = fingerprint(inputs, sources, reading, computing, **asked | settings)
        job = Job(run, case.stream, out, identity, spreading, client, computing.progress)
        with run.stage("Preparing"):
            options = case.options | asked
            explainer = build_explainer(case, job, dependence, method, options, PairExplainer)

        def write(result: Any) -> None:
            for path in out:
                if not is_folder(path):
                    write_explanation(result, path)

        about = {"ignored_columns": case.left_out, "inputs": inputs, **job.choices(explainer)}
        terms_a_feature = 2 + len(explainer.pairs) // len(names)
        totals = job.explain(explainer, about, write, terms_a_feature)
    summarise(run, totals, left_out=case.left_out, fit=case.fit, files=list(map(str, out)))


def _read_pairs(given: list[str], names: list[str]) -> int | list[list[str]] | None:
    from kinshap.cli.reading.blocks import match_name

    if len(given) == 1 and given[0].isdecimal():
        return int(given[0])

    def members(text: str) -> list[str]:
        # A name can hold a comma too.
        for at in (at for at, mark in enumerate(text) if mark == ","):
            first, second = (match_name(side, names) for side in (text[:at], text[at + 1 :]))
            if first and second:
                return [first, second]
        if text.count(",") != 1:
            raise ValueError(
                f"--pairs is {text!r}. Write it as FEATURE,FEATURE, or give one number."
            )
        return text.split(",")

    return list(map(members, given)) or None
