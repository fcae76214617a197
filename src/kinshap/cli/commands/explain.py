"""`kinshap explain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.options import Computing, Reading, Rows, Sources, Title
from kinshap.cli.outputs import check_outputs, kind_of, write_explanation
from kinshap.cli.run import Run

_MARGINAL_ROWS = 300


def explain(
    run: Run,
    *,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .parquet, .csv or .html file to write. Repeatable."),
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
    row: Rows = None,
    title: Title = None,
    reading: Reading,
) -> None:
    """Explain a model's predictions for the rows of a table.

    Give the model as --model FILE, or have one fitted with --target COLUMN.
    """
    out = out or []
    check_outputs(out, ("parquet", "csv", "html"), sources.paths)

    import kinshap
    from kinshap.cli import summaries
    from kinshap.cli.case import check_names, load_case, sample_positions

    check_names([dependence], [method])
    case = load_case(run, sources, reading, computing)
    chosen = summaries.find_rows(case.rows.index, row)
    options: dict[str, Any] = case.options | {"max_evaluations": max_evaluations}
    if tolerance is not None:
        options["tolerance"] = tolerance
    with run.stage("Preparing"):
        explainer = kinshap.Explainer(
            case.model, case.background, dependence=dependence, method=method, **options
        )
    explanation = explainer(case.rows).with_info(
        command=run.command, notes=run.notes, ignored_columns=case.left_out
    )
    # The values are saved first, so that stopping the report's extra work loses nothing.
    for path in out:
        if kind_of(path) != "html":
            write_explanation(explanation, path)
    if reports := [path for path in out if kind_of(path) == "html"]:
        from kinshap.report import write_report

        marginal = None
        if explanation.info["question"] != "marginal":
            some = case.rows.iloc[sample_positions(len(case.rows), _MARGINAL_ROWS, computing.seed)]
            marginal = kinshap.explain(
                case.model, some, case.background, dependence="marginal", **options
            )
        with run.stage("Writing the report"):
            for path in reports:
                write_report(explanation, path, marginal=marginal, rows=chosen, title=title)
    files = list(map(str, out))
    summaries.summarise(run, explanation, left_out=case.left_out, fit=case.fit, files=files)
