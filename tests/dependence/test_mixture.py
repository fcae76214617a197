"""The mixture on awkward tables: valid samples, and values that depend on nothing else."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import kinshap
from kinshap.dependence import NotApplicable
from kinshap.dependence.mixture import Mixture
from kinshap.engine.inputs import read_inputs

GROUPS = {"region": ["north", "south", "west"]}


def loans(size, seed=0):
    rng = np.random.default_rng(seed)
    wealth = rng.normal(size=size)
    grade = np.digitize(wealth + rng.normal(size=size), [-1, 0, 1])
    region, owns = rng.integers(3, size=size), wealth + rng.normal(size=size) > 0
    return pd.DataFrame(
        {
            "income": np.exp(wealth),
            "debt": np.where(rng.random(size) < 0.6, 0.0, rng.lognormal(wealth)),
            "age": rng.integers(18, 80, size).astype("uint8"),
            "grade": pd.Categorical(np.array(list("dbca"))[grade], list("abcde")),
            "grade_number": grade,
            "job": np.where(rng.random(size) < 0.1, None, rng.choice(["x", "y", "z"], size)),
            "house": np.where(owns, rng.lognormal(wealth), np.nan),
            "mortgage": np.where(owns, rng.lognormal(size=size), np.nan),
            **{name: (region == k).astype(int) for k, name in enumerate(GROUPS["region"])},
            "constant": 7.0,
            "empty": np.nan,
            "id": [f"c{k:05}" for k in rng.permutation(size)],
            "opened": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(3000, size=size), "D"),
        }
    )


def score(table):
    rich = np.tanh(table["income"] - table["debt"]) + table["house"].isna()
    return (rich + (table["grade"] == "a") * table["north"] + table["age"] / 50).to_numpy(float)


def explain(rows, background, model=score, **options):
    options = {"dependence": Mixture(), "tolerance": 0.05, "groups": GROUPS, **options}
    return kinshap.explain(model, rows, background, **options)


@pytest.mark.parametrize("size", [50, 1500])
def test_the_model_sees_only_valid_rows(size):
    table, seen = loans(size), []

    def watching(rows):
        seen.append(rows)
        return score(rows)

    found = explain(table[:3], table, watching, n_jobs=1)
    rows = pd.concat(seen)
    assert len(rows) > 3000 and (rows.dtypes == table.dtypes).all()
    for name in table:
        assert rows[name].isin(table[name].unique()).all(), name
    assert (rows[GROUPS["region"]].sum(axis=1) == 1).all()
    assert (rows["house"].isna() == rows["mortgage"].isna()).all()
    assert len(rows[["grade", "grade_number"]].drop_duplicates()) == 4
    idle = [found.feature_names.index(name) for name in ("constant", "empty")]
    assert not found.values[:, idle].any()


def test_a_row_is_the_same_alone_in_a_batch_and_on_any_threads():
    table = loans(800)
    with threadpool_limits(2):
        batch = explain(table[:12], table, n_jobs=2)
    with threadpool_limits(1):
        explainer = kinshap.Explainer(
            score, table, dependence=Mixture(), tolerance=0.05, groups=GROUPS, n_jobs=1
        )
        alone = pickle.loads(pickle.dumps(explainer))(table[7:8])
    assert batch.info["n_components"] > 1
    np.testing.assert_array_equal(alone.values[0], batch.values[7])


def test_weights_are_repeated_rows():
    table = loans(300)
    counts = np.random.default_rng(1).integers(0, 4, len(table))
    weighted = explain(table[:2], table, weights=counts)
    repeated = explain(table[:2], table.loc[table.index.repeat(counts)].astype(table.dtypes))
    np.testing.assert_allclose(weighted.values, repeated.values, atol=1e-9)


def test_units_change_nothing():
    table = loans(400)
    cents = table.assign(income=table["income"] * 1e8)
    scaled = explain(cents[:2], cents, lambda rows: score(rows.assign(income=rows["income"] / 1e8)))
    np.testing.assert_allclose(scaled.values, explain(table[:2], table).values, atol=1e-9)


@pytest.mark.parametrize("name", ["income", "house", "grade"])
def test_duplicate_columns_share_their_credit(name):
    table = loans(500)[["income", "debt", "house", "grade", "north", "age"]]
    table = table.assign(copy=table[name])
    found = explain(table[:4], table[4:], groups=None, tolerance=0.01)
    pair = [found.feature_names.index(name), -1]
    assert np.abs(found.values[:, pair]).max() > 0.05
    differences = np.diff(found.values[:, pair])[:, 0]
    assert (np.abs(differences) <= 3 * found.std_errors[:, pair].sum(axis=1)).all()


def test_values_that_the_background_lacks():
    table = loans(400)
    rows = table[:6].copy()
    rows.loc[0, "job"], rows.loc[1, "grade"], rows.loc[2, "id"] = "pilot", "e", "new"
    rows.loc[3, "grade_number"], rows.loc[4, GROUPS["region"]] = 99, 1
    rows.loc[5, ["income", "constant", "empty"]] = 1e9, 8.0, 1.0
    rows.loc[0, "debt"] = np.nan

    def model(rows):
        return score(rows.fillna({"debt": 0.0})) + 5.0 * (rows["job"] == "pilot").to_numpy()

    found = explain(rows, table, model, tolerance=0.02)
    assert np.isfinite(found.values).all()
    assert found.values[0, found.feature_names.index("job")] == pytest.approx(5, abs=0.15)


def test_more_columns_than_rows():
    x = np.random.default_rng(2).normal(size=(20, 40))
    found = explain(x[:2], x, lambda rows: rows[:, 0], groups=None)
    np.testing.assert_allclose(found.values[:, 0], x[:2, 0] - x[:, 0].mean(), rtol=0.3, atol=0.15)


def test_a_long_background_is_fitted_on_a_sample_that_follows_the_weights():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(70_000, 2))
    alike = x[:, 0] * x[:, 1] > 0
    weights = np.where(alike, 1.0, 1e-4)
    found = explain([[1.0, 1.0]], x, lambda rows: np.sign(rows[:, 0]), groups=None, weights=weights)
    assert found.info["mixture_rows"] <= 30_000
    np.testing.assert_allclose(found.values, [[0.5, 0.5]], atol=0.06)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 90), st.integers(1, 9), st.sampled_from([None, 1, 9]))
def test_any_small_table_gives_samples_of_its_own_values(seed, size, n, n_components):
    rng = np.random.default_rng(seed)
    x = np.floor(rng.random((size, n)) ** 3 * rng.choice([1, 2, 4, 1000], n))
    x[rng.random(x.shape) < rng.choice([0, 0, 0.3, 0.95], n)] = np.nan
    x = x[:, rng.integers(n, size=n)] * rng.choice([1, 1, -2], n)
    background = read_inputs(lambda rows: np.zeros(len(rows)), x)[1]
    sampler = Mixture(n_components=n_components).fit(background, seed)
    known, counts = rng.random((6, n)) < 0.5, rng.integers(1, 6, 6)
    starts, rows = np.append(0, np.cumsum(counts)), x[:5]
    plan, out = sampler.plan(known, starts, rng.random(6)), np.empty((n, starts[-1], len(rows)))
    plan.fill(sampler.prepare(rows), slice(0, 6), out)
    for column, shown in enumerate(np.repeat(known, counts, axis=0).T):
        assert pd.Series(out[column].ravel()).isin(x[:, column]).all()
        np.testing.assert_array_equal(
            out[column, shown], np.tile(rows[:, column], (shown.sum(), 1))
        )
    part = np.empty((n, starts[5] - starts[2], 1))
    plan.fill(sampler.prepare(rows[-1:]), slice(2, 5), part)
    np.testing.assert_array_equal(part[..., 0], out[:, starts[2] : starts[5], -1])


@pytest.mark.parametrize("size", [0, 2.5, True, "4", 1000])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="n_components"):
        Mixture(n_components=size)


def test_too_many_columns_are_refused():
    x = np.random.default_rng(4).normal(size=(3, 1001))
    with pytest.raises(NotApplicable, match="at most 1,000 columns"):
        explain(x, x, lambda rows: rows[:, 0], groups=None)
