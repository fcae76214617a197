"""`kinshap report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinshap.cli.options import Rows, Title
from kinshap.cli.paths import check_outputs, kind_of
from kinshap.cli.run import Run


def report(
    run: Run,
    saved: Annotated[Path, Argument(metavar="SAVED", help="A saved explanation: file or folder.")],
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="An .html or .csv file. By default SAVED's name with .html."),
    ] = None,
    marginal: Annotated[
        Path | None,
        Option(metavar="FILE", help="The same rows under --dependence marginal, to show beside."),
    ] = None,
    row: Rows = None,
    title: Title = None,
) -> None:
    """Write the report of a saved explanation."""
    out = out or [saved.parent / f"{saved.stem}.html"]
    check_outputs(out, ("html", "csv"), [saved] if marginal is None else [saved, marginal])

    import kinshap
    from kinshap.cli.case import find_rows
    from kinshap.cli.outputs import summarise, write_explanation
    from kinshap.report import write_report

    explanation = kinshap.scan(saved)
    beside = None if marginal is None else kinshap.scan(marginal)
    chosen, _ = find_rows((part.index for part in explanation.parts()), row)
    with run.stage("Writing the report"):
        for path in out:
            if kind_of(path) == "html":
                write_report(explanation, path, marginal=beside, rows=chosen, title=title)
            else:
                write_explanation(explanation, path)
    for sentence in explanation.info.get("notes", ()):
        run.note(sentence)
    summarise(run, explanation.totals, files=list(map(str, out)))
