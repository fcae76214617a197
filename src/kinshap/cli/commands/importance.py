"""`kinshap importance`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.options import Computing, Ordering, Reading, Sources
from kinshap.cli.paths import PICTURES, check_outputs, kind_of
from kinshap.cli.run import Run


class Loss(StrEnum):
    log_loss = "log_loss"
    squared_error = "squared_error"


def importance(
    run: Run,
    *,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .csv, .parquet, .png, .svg or .pdf file. Repeatable."),
    ] = None,
    sources: Sources,
    loss: Annotated[
        Loss | None, Option(help="By default log loss for a classifier, else squared error.")
    ] = None,
    dependence: Annotated[
        str, Option(metavar="NAME", help="How unknown features are filled in: auto, marginal, ...")
    ] = "auto",
    ordering: Ordering,
    tolerance: Annotated[
        float | None,
        Option(metavar="SHARE", help="The computation's error to reach, over the whole fall."),
    ] = None,
    max_evaluations: Annotated[
        int | None, Option(metavar="N", help="The cap on model evaluations a row.")
    ] = None,
    computing: Computing,
    reading: Reading,
) -> None:
    """Find how much each feature takes off a model's loss (SAGE values).

    --target names the outcome in ROWS, which the model should not have been trained on. A Parquet
    file also holds each row's values.
    """
    out = out or []
    check_outputs(out, ("csv", "parquet", *PICTURES), sources.paths)
    if sources.target is None:
        raise ValueError("The loss needs the outcomes. Name their column with --target.")

    import kinshap
    from kinshap.cli.case import check_names, load_case, ordered_options, sample_positions
    from kinshap.cli.outputs import write_plot, write_table
    from kinshap.results.text import question

    check_names([dependence], [])
    case = load_case(run, replace(sources, sample=None), reading, computing)
    X, columns = case.rows, read_outcomes(run, case, sources)
    if sources.sample is not None and sources.sample < len(X):
        run.note(f"The rows are a random sample of the {len(X):,} in {sources.rows}.")
        some = sample_positions(len(X), sources.sample, computing.seed)
        X, columns = X.iloc[some], {role: column[some] for role, column in columns.items()}
    options = case.options | columns | ordered_options(ordering, dependence, case)
    options |= {"tolerance": tolerance, "max_evaluations": max_evaluations}
    result = kinshap.loss_importance(
        case.model, X, background=case.background, loss=loss and str(loss), **options
    )
    frame, info = result.to_frame(), result.info
    for path in out:
        if kind_of(path) in PICTURES:
            write_plot(result.plot(), path)
        elif kind_of(path) == "parquet":
            result.save(path)
        else:
            write_table(frame.assign(question=question(info), scale=info["scale"]), path)
    losses = {"base_loss": result.base_loss, "model_loss": result.model_loss}
    record = {"rows": len(X), "importance": frame.to_dict("records"), **losses, "info": info}
    about = {"left_out": case.left_out, "fit": case.fit, "files": list(map(str, out))}
    run.finish(record | about, *repr(result).splitlines())


def read_outcomes(run: Run, case: Any, sources: Sources) -> dict[str, Any]:
    """The rows' outcomes, weights and subjects, under the library's names for them."""
    import numpy as np

    from kinshap.cli.reading.blocks import match_name
    from kinshap.cli.reading.columns import ColumnType

    if case.fit is not None and case.tables.rows is case.tables.background:
        run.warn(
            "The model was fitted to these very rows, so a feature also gets credit for what it "
            "helped to learn by heart. Pass the training rows as --background, and others as ROWS."
        )
    tables, as_text = case.tables.of_rows(), ColumnType("label")
    (target,) = tables.rows.first.find([sources.target], "which --target names")
    # The model's classes say whether "1" or "yes" is text.
    has_text = any(isinstance(label, str) for label in getattr(case.model, "classes_", ()))
    wanted = as_text if has_text and tables.rows.is_text else tables.usual_type(target)
    columns = {"y": tables.read(target, wanted).to_numpy()}
    if sources.weights and match_name(sources.weights, tables.rows.names):
        columns["sample_weight"] = tables.weights(sources.weights).to_numpy()
    elif sources.weights:
        run.note(f"{sources.rows} has no column {sources.weights!r}, so its rows count equally.")
    if sources.subjects:
        (name,) = tables.rows.first.find([sources.subjects], "which --subjects names")
        wanted = as_text if tables.rows.is_text else tables.usual_type(name)
        columns["sample_subjects"] = np.asarray(tables.read(name, wanted))
    return columns
