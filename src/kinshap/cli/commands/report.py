"""`kinshap report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kinshap.cli.options import ReasonCodes, Rows, Title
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
    challenger: Annotated[
        Path | None,
        Option(metavar="FILE", help="The same rows under another model, to show disagreements."),
    ] = None,
    row: Rows = None,
    title: Title = None,
    *,
    codes: ReasonCodes,
) -> None:
    """Write the report of a saved explanation."""
    out = out or [saved.parent / f"{saved.stem}.html"]
    check_outputs(
        out, ("html", "csv"), [*filter(None, [saved, marginal, challenger]), *codes.paths]
    )

    import kinshap
    from kinshap.cli.case import find_rows
    from kinshap.cli.outputs import summarise, write_explanation
    from kinshap.cli.reason_codes import Points, ReasonColumns
    from kinshap.report import write_report

    points, reasons = Points.read(codes.points), ReasonColumns(run, codes, out)
    scanned = kinshap.scan(saved)
    if codes.labels is not None:
        reasons.match(next(scanned.parts()).feature_names)
    chosen, _ = find_rows((part.index for part in scanned.parts()), row)

    def opened(path: Path | None) -> Any:
        if path is None:
            return None
        return points(kinshap.scan(path).load()) if points else kinshap.scan(path)

    explanation: Any = opened(saved) if points else scanned
    others = {"marginal": opened(marginal), "challenger": opened(challenger)}
    with run.stage("Writing the report"):
        for path in out:
            if kind_of(path) == "html":
                write_report(explanation, path, rows=chosen, title=title, **others)
            else:
                write_explanation(explanation, path, reasons)
    for sentence in explanation.info.get("notes", ()):
        run.note(sentence)
    summarise(run, explanation._totals if points else scanned.totals, files=list(map(str, out)))
