"""`kinshap stability`."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.options import Computing, Names, Reading, Scheduler, Sources, Title
from kinshap.cli.paths import PICTURES, check_outputs, kind_of
from kinshap.cli.run import Run, check_extra


@dataclass(frozen=True)
class Design:
    """What the study varies."""

    size: Annotated[
        list[int] | None, Option(metavar="N", min=2, help="A background size to try. Repeatable.")
    ] = None
    repeats: Annotated[
        int | None, Option(metavar="N", min=2, help="Resamples for each size and balance.")
    ] = None
    precision: Annotated[
        float | None,
        Option(metavar="SHARE", help="The spread to reach, over the output's. 0.01 by default."),
    ] = None
    balance: Annotated[
        Names,
        Option(
            metavar="NAME",
            help="Of the classes in --target: none, balanced or the rarest's share; with --refit, "
            "none, smote or undersample. Repeatable.",
        ),
    ] = None
    refit: Annotated[
        bool, Option("--refit", help="Vary the training data, and keep the background fixed.")
    ] = False
    fraction: Annotated[
        list[float] | None,
        Option(metavar="SHARE", help="With --refit: a share of the data to train on. Repeatable."),
    ] = None
    folds: Annotated[
        int | None, Option(metavar="N", min=2, help="With --refit: the splits. 10 by default.")
    ] = None


def stability(
    run: Run,
    *,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="An .html, .csv, .parquet or picture file. Repeatable."),
    ] = None,
    sources: Sources,
    design: Design,
    dependence: Annotated[
        str, Option(metavar="NAME", help="How unknown features are filled in: marginal, ...")
    ] = "auto",
    method: Annotated[str, Option(metavar="NAME", help="How coalitions are chosen.")] = "auto",
    tolerance: Annotated[
        float | None, Option(metavar="SHARE", help="The standard error of each computation.")
    ] = None,
    embedding: Annotated[
        bool, Option("--embedding", help="Add the UMAP pictures to the report.")
    ] = False,
    computing: Computing,
    scheduler: Scheduler = None,
    title: Title = None,
    reading: Reading,
) -> None:
    """Find how far an explanation depends on the data's size and class balance.

    The model and the rows stay fixed while the background is resampled. With --refit, the model is
    refitted on samples of ROWS instead.
    """
    out = out or []
    check_outputs(out, ("html", "csv", "parquet", *PICTURES), sources.paths)
    _check_flags(sources, design)

    from joblib import parallel_config

    from kinshap.cli.case import check_names, load_case
    from kinshap.cli.explaining import dask_client
    from kinshap.cli.outputs import write_plot, write_table
    from kinshap.report.stability import write_stability_report

    check_names([dependence], [method])
    if embedding:
        check_extra("--embedding", "stability", "umap")
    case = load_case(run, sources, reading, computing, with_target=True)
    options = case.options | {"dependence": dependence, "method": method, "tolerance": tolerance}
    options["max_rows"] = sources.sample
    with (
        dask_client(scheduler) as client,
        parallel_config("dask", client=client) if client else nullcontext(),
    ):
        study = (_refit if design.refit else _resample)(run, case, design, options)
    frame = study.to_frame()
    # Tables are written first, so that stopping the pictures' work loses nothing.
    for path in sorted(out, key=lambda path: kind_of(path) not in ("csv", "parquet")):
        if kind_of(path) == "html":
            about: Any = {"command": run.command, "title": title, "notes": run.notes}
            with run.stage("Writing the report"):
                write_stability_report(study, path, embedding=embedding, **about)
        elif kind_of(path) in PICTURES:
            write_plot(study.plot(), path)
        else:
            write_table(frame.assign(**_labels(study.info)), path)
    tables = {"summary": study.summary(), "features": frame}
    if design.refit:
        tables["verdict"] = study.verdict()
    else:
        tables["base_values"] = study.base_values()
    record = {name: table.to_dict("records") for name, table in tables.items()}
    record |= {"findings": study.findings(), "info": study.info, "left_out": case.left_out}
    run.finish(record | {"fit": case.fit, "files": list(map(str, out))}, *repr(study).splitlines())


def _check_flags(sources: Sources, design: Design) -> None:
    if (design.refit or design.balance) and sources.target is None:
        raise ValueError("--refit and --balance need each row's outcome. Pass --target COLUMN.")
    unused: dict[str, Any] = {"fraction": design.fraction, "folds": design.folds}
    if design.refit:
        unused = {name: getattr(design, name) for name in ("size", "repeats", "precision")}
        unused |= {
            name: getattr(sources, name) for name in ("background", "weights", "offset", "times")
        }
        unused["extra-feature"] = sources.extra_feature
    if given := [name for name, value in unused.items() if value not in (None, [])]:
        when = "with" if design.refit else "without"
        raise ValueError(f"--{given[0]} has no meaning {when} --refit. Leave one of them out.")


def _resample(run: Run, case: Any, design: Design, options: dict[str, Any]) -> Any:
    import pandas as pd

    import kinshap

    y, balance = case.target, design.balance or None
    if y is not None and not balance:
        if not (hasattr(case.model, "classes_") or _gives_probabilities(case.model)):
            y = None
        elif pd.isna(y).any():
            run.warn("Some rows have no target, so the class balance was not varied.")
            y = None
    options |= {"sizes": design.size, "repeats": design.repeats, "precision": design.precision}
    given = _given(options | {"y": y, "balance": balance})
    return kinshap.stability(case.model, case.rows, case.background, **given)


def _refit(run: Run, case: Any, design: Design, options: dict[str, Any]) -> Any:
    import pandas as pd

    import kinshap

    has_settings = case.model_file is None or case.model_file.has_settings
    if not (has_settings and hasattr(case.model, "get_params")):
        raise ValueError(
            "--refit needs a scikit-learn model with its settings, and this file doesn't say how "
            "its model was trained. Pass the estimator as a skops or pickle file, or leave --model "
            "out to study kinshap's own model."
        )
    y = case.target
    known = ~pd.isna(y)
    if not known.all():
        run.note("Rows without a target took no part in the study.")
    if "subjects" in options:
        options["subjects"] = options["subjects"].to_numpy()[known]
    options |= {"fractions": design.fraction, "cv": design.folds, "balance": design.balance}
    return kinshap.training_stability(
        case.model, case.background[known], y[known], **_given(options)
    )


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _gives_probabilities(model: Any) -> bool:
    """A booster's own file has no classes."""
    from kinshap.models import make_predictor

    return make_predictor(model, "prediction").scale == "probability"


def _labels(info: dict[str, Any]) -> dict[str, str]:
    """A table on its own has to say which values it describes."""
    from kinshap.results.text import question

    return {"question": question(info), "scale": info["scale"]}
