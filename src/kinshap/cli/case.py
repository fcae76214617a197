"""From the files on a command line to the arguments of a library call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.loading.model_files import load_model
from kinshap.cli.loading.needs import model_needs, settle_hashed_labels
from kinshap.cli.loading.via_files import as_in_training, holds_via, load_via
from kinshap.cli.options import Computing, Output, Reading, Sources
from kinshap.cli.reading.files import Source
from kinshap.cli.reading.rows import Rows
from kinshap.cli.reading.sheet import folded, match_name
from kinshap.cli.reading.tables import Tables
from kinshap.cli.run import Run
from kinshap.dependence import DEPENDENCES
from kinshap.engine.inputs import check_background_size
from kinshap.methods import METHODS
from kinshap.models import make_predictor
from kinshap.models.wrappers import comes_from, dropped_columns
from kinshap.tables.schema import listed

_USUAL_OWN_BACKGROUND = 1_000_000
_MOST_SHUFFLED = 10_000_000

Fitter = Callable[..., tuple[Any, dict[str, Any]]]
"""`fitting.fit_model`, or another function of its arguments less the weights."""


@dataclass(frozen=True, eq=False)
class Case:
    model: Any
    stream: Rows
    background: pd.DataFrame
    options: dict[str, Any]
    """The library's output, groups, extra_features, weights, seed, n_jobs and progress."""
    left_out: list[str]
    fit: dict[str, Any] | None
    """The held-out score of a model that was fitted here."""
    target: np.ndarray | None
    """Each background row's --target, if it was asked for."""
    tables: Tables

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The rows to explain, in memory."""
        return self.stream.whole()


def check_names(dependences: Sequence[str], methods: Sequence[str]) -> None:
    """Refuse a misspelt name before a model is loaded or fitted."""
    for flag, given, known in (
        ("--dependence", dependences, ["auto", *DEPENDENCES, "tree_path"]),
        ("--method", methods, list(METHODS)),
    ):
        if wrong := [name for name in given if name not in known]:
            raise ValueError(f"{flag} {wrong[0]} is unknown. Choose from {', '.join(known)}.")


def load_case(
    run: Run,
    sources: Sources,
    reading: Reading,
    computing: Computing,
    *,
    with_target: bool = False,
    in_parts: bool = False,
    fitter: Fitter | None = None,
) -> Case:
    """Read the tables, and load or fit the model. The run's notes say what was decided.

    With `in_parts`, it warns where a great many rows are held in memory as their own background.
    """
    if sources.model is None and sources.target is None:
        raise ValueError("There is no model. Pass --model FILE, or --target COLUMN to fit one.")
    model = None
    with run.stage("Reading"):
        if sources.model is not None and holds_via(sources.model):
            reading = as_in_training(model := load_via(sources.model), reading)
        rows = background = Source(sources.rows, reading)
        if sources.background is not None and sources.background != sources.rows:
            background = Source(sources.background, reading, is_background=True)
        unasked = in_parts and sources.background is None
        background.hold(
            partial(_check_own_background, run, rows.path) if unasked else check_background_size
        )
        tables = Tables(rows, background, reading, run.warn)
        rows.find([sources.id] if sources.id else [], "which --id names")
        weights = tables.weights(sources.weights)
    for sentence in (*rows.first.notes, *background.first.notes):
        run.note(sentence)
    extras = background.find(sources.extra_feature or (), "which --extra-feature names")
    barred = tables.spelled(sources.ignore, "--ignore")
    barred += tables.spelled([sources.target] if sources.target else [], "--target")
    if both := [name for name in extras if name in barred]:
        raise ValueError(f"{both[0]!r} is the --target or is ignored, so it is no --extra-feature.")
    roles = [match_name(name, background.names) for name in (sources.id, sources.weights) if name]
    taken = {*barred, *extras, *roles, *background.first.index_columns}
    free = [name for name in background.names if name not in taken]
    fit, output = None, str(computing.output or Output.prediction)
    if sources.model is None:
        model, fit = _fit(run, tables, free, weights, sources, computing, fitter)
    else:
        if model is None:
            with run.stage("Loading the model"):
                model = load_model(sources.model, sources.allow_pickle, sources.trust or ())
        _read_model_columns(run, tables, model, free, barred, output)
        if comes_from(model, "kinshap"):
            run.note("kinshap's estimators explain this ViaSHAP model, without its learned values.")
    for name in extras:
        if match_name(name, tables.names) is not None:
            raise ValueError(
                f"The model reads {name!r}, so it is no --extra-feature. Drop the flag."
            )
        tables.add(name, name, tables.need(name))
    with run.stage("Checking the rows"):
        X, population = tables.settle(sources.id)
    left_out = note_left_out(run, tables.unread(sources.id, sources.weights, sources.target))
    options = {
        "output": output,
        "groups": _groups(sources.group or [], tables.names),
        "extra_features": extras or None,
        "weights": None if weights is None else weights.to_numpy(),
        "seed": computing.seed,
        "n_jobs": computing.n_jobs,
        "progress": computing.progress,
    }
    X = sampled(run, X, sources, computing.seed)
    target = None
    if with_target and sources.target is not None:
        target = _read_target(tables, sources.target).to_numpy()
    return Case(model, X, population, options, left_out, fit, target, tables)


def note_left_out(run: Run, names: list[str]) -> list[str]:
    if names:
        run.note(f"Left out, because the model doesn't read them: {listed(names, 20)}.")
    return names


def sampled(run: Run, rows: Rows, sources: Sources, seed: int) -> Rows:
    if sources.sample is None or sources.sample >= len(rows):
        return rows
    run.note(f"The rows are a random sample of the {len(rows):,} in {sources.rows}.")
    return rows.take(sample_positions(len(rows), sources.sample, seed))


def _check_own_background(run: Run, path: Path, n_rows: int, width: int) -> None:
    if n_rows > _USUAL_OWN_BACKGROUND:
        run.warn(
            f"{path} has over {_USUAL_OWN_BACKGROUND:,} rows, and without --background all of "
            "them are held in memory as the background. Pass --background with the training data "
            f"or a random sample, or --background {path} if you mean all rows."
        )
    check_background_size(n_rows, width)


def _read_target(tables: Tables, given: str) -> pd.Series:
    (name,) = tables.background.find([given], "which --target names")
    return tables.read(tables.background, name, tables.need(name)).rename(name)


def sample_positions(total: int, size: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    # A shuffle takes memory for every row.
    if total > _MOST_SHUFFLED:
        return np.sort(rng.choice(total, min(size, total), replace=False))
    return np.sort(rng.permutation(total)[:size])


def model_columns(
    run: Run, source: Source, model: Any, free: list[str], barred: list[str], output: str
) -> tuple[list[str], dict[str, str]]:
    """The names of the model's inputs, and the table's column for each that it reads."""
    predictor = make_predictor(model, output)
    names = predictor.input_names(source.names)
    if names is None:
        names, count = free, predictor.n_inputs or len(getattr(model, "feature_names_", free))
        if count != len(free):
            raise ValueError(
                f"The model has no column names and takes {count} columns in order, but "
                f"{source.path} offers {len(free)}: {listed(free, 20)}. Leave out the "
                "others with --id, --target or --ignore."
            )
        run.warn(f"The model has no column names, so it gets this order: {listed(names, 20)}.")
    dropped = dropped_columns(model)
    read = [name for name in names if name not in dropped]
    own = source.find(read, "which the model reads")
    if comes_from(model, "lightgbm"):
        names = read = list(map(_with_spaces, read, own))
    if wanted := [name for name in own if name in barred]:
        raise ValueError(
            f"The model reads {listed(wanted)}, so it can't be the --target or be left out."
        )
    return names, dict(zip(read, own, strict=True))


def _read_model_columns(
    run: Run, tables: Tables, model: Any, free: list[str], barred: list[str], output: str
) -> None:
    names, columns = model_columns(run, tables.background, model, free, barred, output)
    found = model_needs(model, [columns.get(name, name) for name in names], tables)
    needs = dict(zip(names, found, strict=True))
    for name, column in columns.items():
        tables.add(name, column, needs[name] or tables.need(column, keep_stored=True))
    settle_hashed_labels(model, tables, columns)
    _note_categories(run, tables, [name for name in columns if needs[name] is None])


def _with_spaces(stored: str, header: str) -> str:
    """LightGBM stores a name's spaces as underscores."""
    return "".join(" " if header[k : k + 1] == " " else mark for k, mark in enumerate(stored))


def _fit(
    run: Run,
    tables: Tables,
    free: list[str],
    weights: pd.Series | None,
    sources: Sources,
    computing: Computing,
    fitter: Fitter | None,
) -> tuple[Any, dict[str, Any]]:
    from kinshap.cli.loading.fitting import fit_model, unfit_reason

    y = _read_target(tables, sources.target or "")
    unfit = {}
    # In the order of their names, so that the order in the file changes nothing.
    for name in sorted(free, key=folded):
        need = replace(tables.need(name), as_category=True)
        reason = "dates" if need.kind == "date" else None
        if reason is None and not tables.is_declared(name):
            lenient = replace(need, guessed=need.guessed and need.kind == "number")
            reason = unfit_reason(name, tables.read(tables.background, name, lenient))
        if reason is None:
            tables.add(name, name, need)
        else:
            unfit[name] = f"{name!r} ({reason})"
    if unfit:
        run.note(
            f"Not given to the model: {', '.join(unfit.values())}. --numeric or --categorical "
            "keeps a column."
        )
        tables.dismissed += unfit
    if not tables.names:
        raise ValueError(
            f"No column is left to predict {y.name!r} from. {' '.join(run.notes)}".strip()
        )
    _note_categories(run, tables, tables.names)
    fitter = fitter or partial(fit_model, weights=weights)
    return fitter(run, tables.population(), y, task=sources.task, computing=computing)


def _note_categories(run: Run, tables: Tables, guessed: list[str]) -> None:
    if names := [name for name in guessed if tables.needs[name].kind == "label"]:
        run.note(f"Read as categories: {listed(names, len(names))}.")


def _groups(given: list[str], names: list[str]) -> dict[str, list[str]] | None:
    groups: dict[str, list[str]] = {}
    for text in given:
        group, _, members = text.partition("=")
        if not (group and members):
            raise ValueError(f"--group is {text!r}. Write it as NAME=COLUMN,COLUMN.")
        wanted = [members] if match_name(members, names) else members.split(",")
        groups.setdefault(group, []).extend(match_name(name, names) or name for name in wanted)
    return groups or None
