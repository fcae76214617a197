"""`kinshap groups`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kinshap.cli.options import Reading, Reporting, TableReading
from kinshap.cli.paths import PICTURES, check_outputs, kind_of
from kinshap.cli.run import Run


def groups(
    run: Run,
    saved: Annotated[Path, Argument(metavar="SAVED", help="A saved explanation: file or folder.")],
    *,
    by: Annotated[str, Option(metavar="COLUMN", help="Tells each row's group or period.")],
    table: Annotated[
        Path | None,
        Option(metavar="FILE", help="The explained table, if the model doesn't read that column."),
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="LABEL", help="The group to compare with. By default the first.")
    ] = None,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .csv, .parquet or .html file, or a picture. Repeatable."),
    ] = None,
    reporting: Reporting,
    reading: TableReading,
) -> None:
    """Split the difference in mean prediction between groups or periods among the features."""
    out = out or []
    inputs = [saved] if table is None else [saved, table]
    check_outputs(out, ("csv", "parquet", "html", *PICTURES), inputs)

    import kinshap
    from kinshap.cli.outputs import write_plot, write_reports, write_table
    from kinshap.results.text import assumed_models, question

    explanation = kinshap.scan(saved)
    with run.stage("Comparing"):
        if table is not None:
            labels = _labels(run, table, Reading(**vars(reading)), by, explanation.index)
        elif by == "part" or by in _columns(explanation):
            labels = by
        else:
            raise ValueError(
                f"{saved} has no column {by!r}, since it keeps only those that were explained. "
                "Pass the table that has it as --table."
            )
        comparison = explanation.compare_groups(labels, reference)
    frame, info = comparison.to_frame(), comparison.info
    about = {"reference": str(comparison.reference), "question": question(info)}
    about["scale"] = info["scale"]
    if assumed := assumed_models(info):
        about["errors_assume"] = " and ".join(assumed)
    for path in out:
        if kind_of(path) == "parquet":
            comparison.save(path)
        elif kind_of(path) == "csv":
            write_table(frame.assign(**about), path)
        elif kind_of(path) == "html":
            write_reports(run, explanation, [path], reporting, comparison=comparison)
        else:
            plot = comparison.plot.bar if comparison.groups[2:] else comparison.plot.waterfall
            write_plot(plot(), path)
    records = {
        name: own.astype({"group": str}).to_dict("records")
        for name, own in (("groups", comparison.totals()), ("differences", frame))
    }
    run.finish(about | records | {"files": list(map(str, out))}, *repr(comparison).splitlines())


def _columns(explanation: Any) -> list[Any]:
    row = next(explanation.parts())[:1]
    return [*map(str, row.data.columns), *row.feature_names, *row.index.names]


def _labels(run: Run, path: Path, reading: Reading, by: str, index: Any) -> Any:
    """The table's column for the explained rows, which go by their --id or their number."""
    import pandas as pd

    from kinshap.cli.reading.blocks import match_name
    from kinshap.cli.reading.files import Source
    from kinshap.cli.reading.tables import Tables

    source = Source(path, reading, run.note)
    tables = Tables(source, source, reading, lambda cell, why, more: run.warn(f"{cell}, {why}"))
    (name,) = source.first.find([by], "which --by names")
    tables.add(name, name, tables.usual_type(name))
    key = match_name(str(index.name), source.names) if index.name is not None else None
    labels = tables.settle(key)[0].whole()[name]
    if not labels.index.equals(index):
        if not labels.index.is_unique:
            raise ValueError(
                f"{path} has other rows than were explained, and their labels repeat, so they "
                "can't be matched. Pass the table that was explained, or use a unique --id."
            )
        places = labels.index.map(str).get_indexer(index.map(str))
        if (places < 0).any():
            raise ValueError(
                f"{path} has no row {index.tolist()[places.argmin()]!r}, which was explained. "
                "Pass the table that was explained."
            )
        if isinstance(labels.index, pd.RangeIndex):
            run.warn(f"Rows are matched to {path} by their numbers: it must be in the same order.")
        labels = labels.iloc[places]
    return labels.set_axis(index)
