"""`kinshap explain`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.commands.importance import read_outcomes
from kinshap.cli.options import (
    Computing,
    Ordering,
    Output,
    Reading,
    ReasonCodes,
    Reporting,
    Rows,
    Sources,
    Spreading,
)
from kinshap.cli.paths import check_outputs, is_folder, kind_of
from kinshap.cli.run import Run

_MARGINAL_ROWS, _PAIR_ROWS, _LOSS_ROWS, _PAIRS = 300, 300, 5000, 10
_INSTEAD = (
    "Leave it out, or add --dependence marginal or --dependence auto to have kinshap's estimators "
    "explain the model instead."
)


def explain(
    run: Run,
    *,
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .parquet, .csv or .html file, or a folder. Repeatable."),
    ] = None,
    sources: Sources,
    dependence: Annotated[
        str | None,
        Option(metavar="NAME", help="How unknown features are filled in: auto, marginal, ..."),
    ] = None,
    ordering: Ordering,
    method: Annotated[
        str | None, Option(metavar="NAME", help="How coalitions are chosen: auto, exact, ...")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(metavar="SHARE", help="The computation's error to reach, over the output's spread."),
    ] = None,
    max_evaluations: Annotated[
        int | None, Option(metavar="N", help="The cap on model evaluations a row.")
    ] = None,
    folds: Annotated[
        int | None,
        Option(metavar="K", min=2, help="Explain each row by a model fitted to the other folds."),
    ] = None,
    computing: Computing,
    codes: ReasonCodes,
    spreading: Spreading,
    row: Rows = None,
    reporting: Reporting,
    interactions: Annotated[
        bool, Option("--interactions", help="Add the strongest pairs of features to the report.")
    ] = False,
    loss: Annotated[
        bool, Option("--loss", help="Add what each feature does for the loss on --target to it.")
    ] = False,
    reading: Reading,
) -> None:
    """Explain a model's predictions for the rows of a table.

    Give the model as --model FILE, or have one fitted with --target COLUMN. Many rows are
    explained in parts, and the same command resumes a run that was stopped.

    A ViaSHAP model gives its own learned values, unless you pass --dependence or --method.
    """
    out = out or []
    check_outputs(out, ("parquet", "csv", "html"), sources.paths + codes.paths, folder=True)

    import kinshap
    from kinshap.cli.case import check_names, load_case, ordered_options, sample_positions
    from kinshap.cli.explaining import Job, dask_client, describe_inputs, fingerprint
    from kinshap.cli.loading.model_files import holds_via, torch_threads
    from kinshap.cli.outputs import summarise, write_explanation, write_reports
    from kinshap.cli.reason_codes import InPoints, Points, ReasonColumns
    from kinshap.results.totals import Totals

    points, reasons = Points.read(codes.points), ReasonColumns(run, codes, out)
    if points and computing.output is None:
        computing = replace(computing, output=Output.raw)
    is_learned = dependence is None and method is None and not folds and holds_via(sources.model)
    dependence, method = ("auto" if name is None else name for name in (dependence, method))
    check_names([dependence], [method])
    asked: dict[str, Any] = {"max_evaluations": max_evaluations}
    if tolerance is not None:
        asked["tolerance"] = tolerance
    if is_learned:
        _refuse_what_training_fixed(vars(sources) | vars(ordering) | asked)
    if folds:
        _check_folds(sources, spreading, out)
    has_report = "html" in map(kind_of, out)
    if interactions or loss:
        _check_sections(loss, has_report, sources, bool(is_learned or folds))
    with dask_client(spreading.scheduler) as client:
        case = load_case(
            run,
            sources,
            reading,
            computing,
            with_target=bool(folds),
            in_parts=True,
            rows_only=is_learned,
            named_rows=row,
        )
        if is_learned and computing.output == Output.prediction and hasattr(case.model, "classes_"):
            raise ValueError(
                "A ViaSHAP classifier's learned values add up to its raw score, not to the "
                f"probability that --output prediction asks for. {_INSTEAD}"
            )
        settings = asked | {"dependence": dependence, "method": "learned" if is_learned else method}
        settings["row"] = sorted(row) if row and sources.sample else None
        settings["points"] = codes.points
        inputs = describe_inputs(case, sources) if out else {}
        identity = fingerprint(inputs, sources, ordering, reading, computing, **settings)
        job = Job(run, case.stream, out, identity, spreading, client, computing.progress)
        options = case.options | asked
        about: dict[str, Any] = {"ignored_columns": case.left_out, "inputs": inputs}
        if folds:
            ordered = ordered_options(ordering, dependence, case)
            whole = _out_of_fold(run, case, cv=folds, method=method, **options | ordered)
            whole = points(whole) if points else whole
        elif is_learned:
            explainer, n_outputs = case.model.explain, len(case.model.output_names_)
        else:
            # Learning has a progress bar, which a spinner would break up.
            with nullcontext() if method == "amortized" else run.stage("Preparing"):
                explainer = build_explainer(case, job, dependence, method, options, None, ordering)
            about, n_outputs = about | job.choices(explainer), 1

        if folds:
            reasons.match(whole.feature_names)
        elif not is_learned:
            reasons.match(list(explainer.problem.players.names))
        else:
            reasons.match(case.tables.names)
        if points and not folds:
            explainer = InPoints(explainer, points)
        # What these refuse is then known before a long run, and not after it.
        sections: dict[str, Any] = {"direction": str(codes.direction or "both")}
        if loss:
            sections["loss"] = _loss(run, case, sources, dependence, ordering)
        if interactions:
            sections["interactions"] = _interactions(run, case, job, dependence)

        def write(result: Any) -> None:
            # The values are saved first, so that stopping the report's extra work loses nothing.
            for path in out:
                if kind_of(path) in ("parquet", "csv"):
                    write_explanation(result, path, reasons)
            if has_report:
                marginal = None
                if result.info["question"] != "marginal" and not (is_learned or folds):
                    some = sample_positions(len(result), _MARGINAL_ROWS, computing.seed)
                    rows = (result.take(some) if hasattr(result, "take") else result[some]).data
                    marginal = kinshap.explain(
                        case.model, rows, case.background, dependence="marginal", **options
                    )
                    marginal = points(marginal) if points else marginal
                named = case.named_rows
                write_reports(
                    run, result, out, reporting, marginal=marginal, rows=named, **sections
                )

        if folds:
            write(whole := whole.with_info(command=run.command, notes=run.notes, **about))
            totals = Totals.of(whole)
        else:
            with torch_threads(computing.n_jobs) if is_learned else nullcontext():
                totals = job.explain(explainer, about, write, n_outputs)
    if points:
        way = "lower" if points.factor < 0 else "raise"
        run.note(f"Higher odds of the class {totals.output_names[0]!r} {way} the points.")
    files = list(map(str, out))
    summarise(run, totals, left_out=case.left_out, fit=case.fit, files=files)


def _check_sections(loss: bool, has_report: bool, sources: Sources, is_indirect: bool) -> None:
    flag = "--loss" if loss else "--interactions"
    if not has_report:
        raise ValueError(f"{flag} is a section of the report. Add --out report.html.")
    if loss and sources.target is None:
        raise ValueError("--loss needs the outcomes. Name their column in ROWS with --target.")
    if is_indirect:
        raise ValueError(
            f"{flag} can't go with --folds or with a ViaSHAP model's learned values. Leave it out, "
            "or explain one model with --dependence auto."
        )


def _loss(run: Run, case: Any, sources: Sources, dependence: str, ordering: Ordering) -> Any:
    import kinshap
    from kinshap.cli.case import ordered_options, sample_positions

    some = sample_positions(len(case.stream), _LOSS_ROWS, case.options["seed"])
    in_table = some if case.sampled is None else case.sampled[some]
    columns = {role: own[in_table] for role, own in read_outcomes(run, case, sources).items()}
    # Tree-path values have no game for the loss, and marginal values are the nearest to them.
    dependence = "marginal" if dependence == "tree_path" else dependence
    options = case.options | columns | ordered_options(ordering, dependence, case)
    # A loss is of predictions, on whatever scale the rest of the report is.
    options["output"] = "prediction"
    rows = case.stream.take(some).whole()[case.background.columns]
    return kinshap.loss_importance(case.model, rows, background=case.background, **options)


def _interactions(run: Run, case: Any, job: Any, dependence: str) -> Any:
    from kinshap.cli.case import sample_positions
    from kinshap.pairs import Interactions, PairExplainer

    some = sample_positions(len(case.stream), _PAIR_ROWS, case.options["seed"])
    with run.stage("Finding the strongest pairs"):
        options = case.options | {"pairs": _PAIRS}
        explainer = build_explainer(case, job, dependence, "auto", options, PairExplainer)
    return Interactions(explainer(case.stream.take(some).whole()))


def _check_folds(sources: Sources, spreading: Spreading, out: list[Path]) -> None:
    if sources.target is None:
        raise ValueError("--folds fits a model in each fold, so it needs --target COLUMN.")
    unused: dict[str, Any] = {"--background": sources.background, "--sample": sources.sample}
    unused |= {"--scheduler": spreading.scheduler, "a folder as --out": any(map(is_folder, out))}
    if given := [flag for flag, value in unused.items() if value]:
        raise ValueError(
            f"--folds explains all rows at once, each against the other folds, so it can't go with "
            f"{given[0]}. Leave one of them out."
        )


def _out_of_fold(run: Run, case: Any, **options: Any) -> Any:
    import kinshap

    if case.model_file is not None and not case.model_file.has_settings:
        raise ValueError(
            "--folds refits the model, and this file doesn't say how it was trained. Pass the "
            "estimator as a skops or pickle file, or leave --model out."
        )
    run.note(
        f"Each row is explained by the same kind of model, fitted to the other folds of "
        f"{options['cv']}."
    )
    return kinshap.cross_explain(case.model, case.background, case.target, **options)


def build_explainer(
    case: Any,
    job: Any,
    dependence: Any,
    method: str,
    options: dict[str, Any],
    kind: Any = None,
    ordering: Ordering | None = None,
) -> Any:
    import kinshap
    from kinshap.cli.case import ordered_options

    if members := job.earlier_info.get("members"):
        # The earlier weights stand: another machine's rounding might settle them otherwise.
        names, weights = ([member[key] for member in members] for key in ("dependence", "weight"))
        dependence = kinshap.dependence.Committee(names, weights)
    background = case.background
    if (subjects := options.get("subjects")) is not None:
        # By its name, the explainer finds the column in the rows too.
        background = background.assign(**{subjects.name: subjects.array})
        options = options | {"subjects": subjects.name}
    options = options | ordered_options(ordering or Ordering(), dependence, case)
    return (kind or kinshap.Explainer)(case.model, background, method=method, **options)


def _refuse_what_training_fixed(given: dict[str, Any]) -> None:
    causes = {
        "background": "training fixed what rows are compared with",
        "weights": "training fixed what rows are compared with",
        "subjects": "training fixed what rows are compared with",
        "group": "training made each column a player of its own",
        "extra_feature": "training fixed the players",
        "offset": "training fixed the players",
        "order": "training took all orders alike",
        "causal_order": "training fixed how unknown features are filled in",
        "confounded": "training fixed how unknown features are filled in",
        "tolerance": "training fixed their errors",
        "max_evaluations": "they take one forward pass",
    }
    for name, cause in causes.items():
        if given.get(name) not in (None, []):
            raise ValueError(
                f"--{name.replace('_', '-')} has no meaning for a ViaSHAP model's learned values: "
                f"{cause}. {_INSTEAD}"
            )
