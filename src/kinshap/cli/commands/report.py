"""`kinshap report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kinshap.cli.options import ReasonCodes, Reporting, Rows
from kinshap.cli.paths import check_outputs, kind_of
from kinshap.cli.run import Run


def _saved(what: str) -> Any:
    return Option(metavar="FILE", help=f"What kinshap {what} saved as Parquet, for a section.")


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
    groups: Annotated[Path | None, _saved("groups")] = None,
    drift: Annotated[Path | None, _saved("groups, by period,")] = None,
    interactions: Annotated[Path | None, _saved("interactions")] = None,
    loss: Annotated[Path | None, _saved("importance")] = None,
    row: Rows = None,
    *,
    reporting: Reporting,
    codes: ReasonCodes,
) -> None:
    """Write the report of a saved explanation."""
    out = out or [saved.parent / f"{saved.stem}.html"]
    results = {"comparison": groups, "drift": drift, "interactions": interactions, "loss": loss}
    inputs = filter(None, [saved, marginal, challenger, *results.values(), *codes.paths])
    check_outputs(out, ("html", "csv"), list(inputs))

    import kinshap
    from kinshap.cli.case import find_rows
    from kinshap.cli.outputs import summarise, write_explanation, write_reports
    from kinshap.cli.reason_codes import Points, ReasonColumns
    from kinshap.studies.loss_importance import SAVED_AS

    points, reasons = Points.read(codes.points), ReasonColumns(run, codes, out)
    scanned = kinshap.scan(saved)
    if SAVED_AS in scanned.info:
        raise ValueError(
            f"{saved.name} holds importance for the loss, and no explanation of predictions. For "
            f"its section, pass a saved explanation and add --loss {saved.name}."
        )
    if codes.labels is not None:
        reasons.match(next(scanned.parts()).feature_names)
    chosen, _ = find_rows((part.index for part in scanned.parts()), row)

    def opened(path: Path | None) -> Any:
        if path is None:
            return None
        return points(kinshap.scan(path).load()) if points else kinshap.scan(path)

    explanation: Any = opened(saved) if points else scanned
    others = {"marginal": opened(marginal), "challenger": opened(challenger)}
    others |= {name: kinshap.load(path) for name, path in results.items() if path}
    if "html" in map(kind_of, out):
        way = str(codes.direction or "both")
        write_reports(run, explanation, out, reporting, rows=chosen, direction=way, **others)
    for path in out:
        if kind_of(path) == "csv":
            write_explanation(explanation, path, reasons)
    for sentence in explanation.info.get("notes", ()):
        run.note(sentence)
    summarise(run, explanation._totals if points else scanned.totals, files=list(map(str, out)))
