"""`kinshap explain`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.options import Computing, Reading, Rows, Sources, Spreading, Title
from kinshap.cli.outputs import check_outputs, kind_of, write_explanation
from kinshap.cli.run import Run

_MARGINAL_ROWS = 300


def explain(
    run: Run,
    *,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .parquet, .csv or .html file, or a folder. Repeatable."),
    ] = None,
    sources: Sources,
    dependence: Annotated[
        str,
        Option(metavar="NAME", help="How unknown features are filled in: marginal, copula, ..."),
    ] = "auto",
    method: Annotated[
        str, Option(metavar="NAME", help="How coalitions are chosen: exact, kernel, ...")
    ] = "auto",
    tolerance: Annotated[
        float | None,
        Option(metavar="SHARE", help="The standard error to reach, over the output's spread."),
    ] = None,
    max_evaluations: Annotated[
        int | None, Option(metavar="N", help="The cap on model evaluations a row.")
    ] = None,
    computing: Computing,
    spreading: Spreading,
    row: Rows = None,
    title: Title = None,
    reading: Reading,
) -> None:
    """Explain a model's predictions for the rows of a table.

    Give the model as --model FILE, or have one fitted with --target COLUMN. Many rows are
    explained in parts, and the same command resumes a run that was stopped.
    """
    out = out or []
    check_outputs(out, ("parquet", "csv", "html"), sources.paths, folder=True)

    import kinshap
    from kinshap.cli import summaries
    from kinshap.cli.case import check_names, load_case, sample_positions
    from kinshap.cli.explaining import Job, dask_client, fingerprint

    check_names([dependence], [method])
    asked: dict[str, Any] = {"max_evaluations": max_evaluations}
    if tolerance is not None:
        asked["tolerance"] = tolerance
    with dask_client(spreading.scheduler) as client:
        case = load_case(run, sources, reading, computing, in_parts=True)
        chosen = summaries.find_rows((frame.index for frame in case.stream.frames()), row)
        settings = asked | {"dependence": dependence, "method": method}
        describe = partial(fingerprint, case, sources, reading, computing, settings)
        job = Job(run, case.stream, out, describe, spreading, client, computing.progress)
        options = case.options | asked
        # The earlier choice stands, since another machine's rounding might settle a tie otherwise.
        selection = job.earlier_info.get("selection")
        with run.stage("Preparing"):
            explainer = kinshap.Explainer(
                case.model,
                case.background,
                dependence=selection["choice"] if selection else dependence,
                method=method,
                **options,
            )
        about: dict[str, Any] = {"ignored_columns": case.left_out}
        if selection := selection or explainer.fitted.info.get("selection"):
            about["selection"] = selection

        def write(result: Any) -> None:
            # The values are saved first, so that stopping the report's extra work loses nothing.
            for path in out:
                if kind_of(path) in ("parquet", "csv"):
                    write_explanation(result, path)
            if reports := [path for path in out if kind_of(path) == "html"]:
                from kinshap.report import write_report

                marginal = None
                if result.info["question"] != "marginal":
                    some = sample_positions(len(result), _MARGINAL_ROWS, computing.seed)
                    rows = (result.take(some) if hasattr(result, "take") else result[some]).data
                    marginal = kinshap.explain(
                        case.model, rows, case.background, dependence="marginal", **options
                    )
                with run.stage("Writing the report"):
                    for path in reports:
                        write_report(result, path, marginal=marginal, rows=chosen, title=title)

        totals = job.explain(explainer, about, write)
    files = list(map(str, out))
    summaries.summarise(run, totals, left_out=case.left_out, fit=case.fit, files=files)
