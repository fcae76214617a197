import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import kinshap
from kinshap.dependence import Background, Committee
from kinshap.engine.selection.held_out import HeldOut
from kinshap.engine.selection.normality import looks_normal
from kinshap.tables import Players, read_table


def normal(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_rows, 1))


def curved(n_rows, seed=0):
    """The second column is the square of the first, which no correlation shows."""
    X = np.random.default_rng(seed).standard_normal((n_rows, 3))
    X[:, 1] = X[:, 0] ** 2 + 0.1 * X[:, 1]
    return X


def total(X):
    return np.asarray(X, dtype=float).sum(axis=1)


def linear(X):
    return LinearRegression().fit(X, total(X))


def choice(model, background, **options):
    options = {"tolerance": 1.0, "n_jobs": 1, **options}
    return kinshap.explain(model, background[:1], background, **options).info["selection"]


def scored(record):
    return [score["dependence"] for score in record["scores"]]


def members(record):
    return {score["dependence"] for score in record["scores"][1:] if score["weight"]}


def background_of(X, weights=None):
    table = read_table(X)
    return Background.from_table(table, Players.from_groups(table.schema.names), weights)


@pytest.mark.parametrize("n_rows", [2, 12, 50, 400, 20_000])
@pytest.mark.parametrize("seed", range(3))
def test_linear_model_on_normal_data_reaches_the_closed_form(n_rows, seed):
    X = 3 + normal(n_rows, 5, seed)
    explanation = kinshap.explain(linear(X), X[:2], X, seed=seed)
    assert explanation.info["method"] == "linear"
    assert [member["dependence"] for member in explanation.info["members"]] == ["gaussian"]
    assert not explanation.sampling_errors.any()
    assert explanation.std_errors.all()


def test_normal_data_pass_the_normality_tests():
    shapes = [(20, 3), (50, 8), (50, 80), (300, 30), (2000, 4)]
    for seed in range(40):
        X = normal(*shapes[seed % 5], seed)
        X[:, -1] = X[:, 0] if seed % 3 == 0 else X[:, -1]
        weights = np.random.default_rng(seed).integers(1, 4, len(X)) if seed % 2 else None
        assert looks_normal(background_of(X, weights), np.random.default_rng(seed))


@pytest.mark.parametrize("flaw", ["skew", "flat", "cross", "three-way", "weights", "heavy row"])
def test_other_data_fail_them(flaw):
    rng = np.random.default_rng(1)
    X, weights = rng.standard_normal((600, 6)), np.ones(600)
    if flaw == "skew":
        X[:, 2] = rng.gamma(4, size=600)
    elif flaw == "flat":
        X, weights = rng.random((50, 6)), weights[:50]
    elif flaw == "cross":
        X[:, 1] = 0.95 * X[:, 0] * rng.choice([-1, 1], 600) + 0.31 * X[:, 1]
    elif flaw == "three-way":
        X[:, 2] = np.abs(X[:, 2]) * np.sign(X[:, 0] * X[:, 1])
    elif flaw == "weights":
        weights[np.abs(X[:, 0]) > 1] = 10
    else:
        weights[0] = 200
    assert not looks_normal(background_of(X, weights), rng)


@pytest.mark.parametrize("seed", range(4))
def test_data_that_are_not_normal_get_several_other_kinds(seed):
    X = np.random.default_rng(seed).exponential(size=(120, 4)) - 1
    record = choice(linear(X), X, seed=seed)
    assert "normality" in record["not_scored"]["gaussian"]
    assert len(members(record)) >= 2
    assert not {"marginal", "cluster_gaussian", "gaussian"} & set(scored(record))
    assert json.loads(json.dumps(record, allow_nan=False)) == record


def test_scores_rule_out_a_member_that_misses_curved_dependence():
    record = choice(total, curved(1500), dependence=Committee(["copula", "mixture", "empirical"]))
    scores = {score["dependence"]: score for score in record["scores"]}
    assert members(record) == {"mixture", "empirical"}
    assert scores["committee"]["mse_v"] < 0.8 * scores["copula"]["mse_v"]
    assert scores["copula"]["difference"] > 2 * scores["copula"]["difference_std_error"]


def test_the_name_in_info_and_the_members_in_info_each_repeat_the_run():
    X = curved(300)
    chosen = kinshap.explain(total, X[:3], X)
    kinds = pd.DataFrame(chosen.info["members"])
    for dependence in (chosen.info["dependence"], Committee(kinds.dependence, kinds.weight)):
        again = kinshap.explain(total, X[:3], X, dependence=dependence)
        np.testing.assert_allclose(again.values, chosen.values, atol=1e-12)


def test_threads_tolerance_and_units_change_nothing():
    X, units = curved(300), np.array([2.0**-30, 1, 2.0**40])
    record = choice(total, X)
    assert choice(total, X, n_jobs=3, tolerance=0.3, max_evaluations=4000) == record
    assert choice(lambda X: total(X / units), X * units) == record
    rescaled = choice(lambda X: np.column_stack([total(X), total(X) * 1e-9]), X)
    assert scored(rescaled) == scored(record)


@pytest.mark.parametrize("kind", ["whole", "few", "positive"])
def test_the_model_never_sees_values_that_the_column_rules_out(kind):
    X, seen = normal(300, 3), []
    X[:, 0] = {
        "whole": np.round(1000 * X[:, 0]),
        "few": np.sign(X[:, 0]) / 4,
        "positive": X[:, 0] + 6,
    }[kind]

    def model(rows):
        seen.append(rows[:, 0].copy())
        return total(rows)

    record = choice(model, X)
    assert "'x0'" in record["not_scored"]["gaussian"]
    assert np.isin(np.concatenate(seen), X[:, 0]).all()


@pytest.mark.filterwarnings("error")
def test_gaussian_is_out_where_its_tails_leave_the_models_domain():
    X = normal(200, 3)
    record = choice(lambda X: np.log(X[:, 0] + 8) + X[:, 1], X)
    assert "gaussian" not in members(record)
    assert "tails" in record["not_scored"]["gaussian"]


def test_a_candidate_on_whose_draws_the_model_fails_is_dropped():
    X = np.exp(normal(200, 3))

    def model(rows):
        # Unknown values from one donor are never strangers, and a copula's often are.
        sources = [rows[:, [k]] == X[:, k] for k in range(3)]
        if not sum((sources[k] & sources[k - 1]).any(axis=1) for k in range(3)).all():
            raise RuntimeError("three strangers")
        return total(rows)

    record = choice(model, X)
    assert members(record) == {"empirical", "ctree"}
    assert "RuntimeError" in record["not_scored"]["copula"]
    assert "three strangers" not in json.dumps(record)


def test_a_model_that_fails_on_every_candidate_gives_its_own_reason():
    X = np.exp(normal(100, 3))

    def model(rows):
        if not (rows[:, None] == X).all(axis=2).any(axis=1).all():
            raise RuntimeError("only the background")
        return total(rows)

    with pytest.raises(ValueError, match=r"(?s)no conditional model.*only the background"):
        kinshap.Explainer(model, X)


@pytest.mark.parametrize("error", [ConnectionError, RuntimeError, ValueError])
@pytest.mark.parametrize("failing", [{2}, {4}, {7}, {3, 4}, range(5, 10**6)])
def test_an_error_that_is_no_repeatable_refusal_reaches_the_user(error, failing):
    X, calls = np.exp(normal(200, 3)), []

    def model(rows):
        calls.append(len(rows))
        if len(calls) in failing:
            raise error("the service is down")
        return total(rows)

    with pytest.raises(error, match=r"^the service is down"):
        kinshap.Explainer(model, X)


@pytest.mark.parametrize("shape", [(1, 3), (2, 3), (9, 3), (10, 3), (50, 1), (50, 3), (30, 70)])
def test_any_shape_gives_values_that_add_up(shape):
    X = np.exp(normal(*shape))
    explanation = kinshap.explain(total, X[:2] + 1, X, tolerance=0.5)
    np.testing.assert_allclose(explanation.values.sum(1), total(X[:2] + 1) - total(X).mean())
    assert explanation.info["selection"]["choice"] == explanation.info["dependence"]


def test_a_constant_model_is_not_scored():
    record = choice(lambda X: np.full(len(X), 0.1), curved(100))
    assert (record["scores"], record["choice"]) == ([], "committee")
    assert "constant" in record["reason"]


def test_a_black_box_is_called_a_bounded_number_of_times():
    X, calls = np.random.default_rng(0).exponential(size=(6000, 4)), []

    def model(rows):
        calls.append(len(rows))
        return total(rows)

    kinshap.Explainer(model, X)
    assert sum(calls) <= len(X) + 2**19


def test_one_missing_value_rules_out_the_copula_wherever_it_falls():
    X = pd.DataFrame(np.exp(normal(40, 3)))
    for row in range(0, 40, 8):
        incomplete = X.copy()
        incomplete.iloc[row, 0] = np.nan
        asked = Committee(["copula", "mixture"])
        assert members(choice(lambda X: X.sum(axis=1), incomplete, dependence=asked)) == {"mixture"}


@pytest.mark.parametrize("n_rows", [10, 57, 1000, 30_000])
def test_a_fit_never_sees_the_rows_that_it_is_scored_on(n_rows):
    X = np.repeat(normal(n_rows, 2), 2, axis=0)
    held_out = HeldOut(background_of(X), seed=0, n_rows=2000, passes=2)
    rows = np.concatenate([block.rows for block in held_out.blocks])
    assert len(rows) == 2 * len(set(rows)) == 2 * min(n_rows, 2000)
    for block in held_out.blocks[::5]:
        training = held_out.training(block.fold).matrix
        assert len(training) >= 0.78 * n_rows
        assert not np.isin(held_out.background.matrix[block.rows, 0], training[:, 0]).any()
