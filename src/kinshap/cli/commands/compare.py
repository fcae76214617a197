"""`kinshap compare`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.options import Computing, Names, Reading, Sources
from kinshap.cli.paths import PICTURES, check_outputs, kind_of
from kinshap.cli.run import Run

_METHOD_ROWS = 20


class What(StrEnum):
    dependence = "dependence"
    methods = "methods"


def compare(
    run: Run,
    *,
    what: Annotated[
        What | None, Option(help="What to compare. Methods if --method is given, else dependence.")
    ] = None,
    dependence: Annotated[
        Names,
        Option(
            metavar="NAME", help="A candidate (repeatable), or the one that methods work under."
        ),
    ] = None,
    method: Annotated[Names, Option(metavar="NAME", help="A method to try. Repeatable.")] = None,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .csv, .parquet, .png, .svg or .pdf file. Repeatable."),
    ] = None,
    sources: Sources,
    computing: Computing,
    reading: Reading,
) -> None:
    """Compare dependence models, or methods.

    Dependence models are scored on held-out background rows. Methods are scored by their error and
    cost on 20 rows, or on --sample.
    """
    out = out or []
    check_outputs(out, ("csv", "parquet", *PICTURES), sources.paths)
    what = what or (What.methods if method else What.dependence)
    if what == What.methods and len(dependence or ()) > 1:
        raise ValueError("Methods are compared under one dependence. Pass --dependence once.")
    if what == What.dependence and method:
        raise ValueError("Dependence models are scored without a method. Leave --method out.")

    from dataclasses import replace

    import kinshap
    from kinshap.cli.case import check_names, load_case
    from kinshap.cli.outputs import write_plot, write_table

    check_names(dependence or [], method or [])
    result: Any
    if what == What.methods:
        sources = replace(sources, sample=sources.sample or _METHOD_ROWS)
        case = load_case(run, sources, reading, computing)
        under: Any = dependence[0] if dependence else "auto"
        options = case.options | {"dependence": under}
        result = kinshap.compare_methods(case.model, case.rows, case.background, method, **options)
    else:
        case = load_case(run, replace(sources, sample=None), reading, computing)
        result = kinshap.compare_dependence(case.model, case.background, dependence, **case.options)
    scores = result.to_frame()
    for path in out:
        if kind_of(path) in PICTURES:
            write_plot(result.plot(), path)
        else:
            write_table(scores, path)
    record = {
        "compared": str(what),
        "scores": scores.to_dict("records"),
        "skipped": getattr(result, "skipped", {}),
        "info": result.info,
    }
    about = {"left_out": case.left_out, "fit": case.fit, "files": list(map(str, out))}
    run.finish(record | about, *repr(result).splitlines())
