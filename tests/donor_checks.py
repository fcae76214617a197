"""What `empirical` and `ctree` both promise. Each one's test file runs these on its own."""

import pickle
from itertools import product
from math import factorial

import numpy as np
import pandas as pd
import pytest

import kinshap
from kinshap.dependence import Background
from kinshap.tables import Players, read_table


def fit(dependence, data, weights=None, groups=None):
    table = read_table(data, "The background")
    players = Players.from_groups(table.schema.names, groups)
    return dependence.fit(Background.from_table(table, players, weights), 0)


def draw(sampler, rows, known, n_draws=4096, n_streams=1):
    """(rows, draws, columns) samples for one coalition."""
    rows = np.atleast_2d(np.asarray(rows, dtype=float))
    known = np.tile(np.asarray(known, dtype=bool), (n_streams, 1))
    streams = (np.arange(n_streams) + 0.37) / n_streams
    plan = sampler.plan(known, np.arange(n_streams + 1) * n_draws, streams)
    out = np.empty((rows.shape[1], n_streams * n_draws, len(rows)))
    plan.fill(sampler.prepare(rows), slice(0, n_streams), out)
    return out.T


def shapley(payoff, n):
    values = 0.0
    for known in map(np.array, product([False, True], repeat=n)):
        size = known.sum()
        gain, loss = (
            factorial(s) * factorial(n - s - 1) / factorial(n) if 0 <= s < n else 0
            for s in (size - 1, size)
        )
        values = values + np.multiply.outer(payoff(known), np.where(known, gain, -loss))
    return values


def correlated(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 1)) + 0.7 * rng.normal(size=(n_rows, n_columns))


def curved(x):
    return x[:, 0] * x[:, 1] + np.sin(x[:, 2]) + x[:, -1]


def awkward(n_rows):
    rng = np.random.default_rng(1)
    z = correlated(n_rows, 4)
    level = np.digitize(z[:, 3], [-1, 0, 1])
    return pd.DataFrame(
        {
            "income": np.where(z[:, 1] > 1, np.nan, np.exp(z[:, 0])),
            "loans": rng.poisson(np.exp(z[:, 1] / 2)),
            "job": np.array(["clerk", "nurse", None], dtype=object)[np.digitize(z[:, 2], [0, 1])],
            "id": [f"p{k}" for k in range(n_rows)],
            "constant": 3.0,
            "empty": np.nan,
            **{f"region{k}": (level == k).astype(int) for k in range(4)},
        }
    )


REGION = {"region": [f"region{k}" for k in range(4)]}


def awkward_model(frame):
    score = np.log1p(frame["income"].fillna(9)) + frame["loans"].fillna(0) * frame["region1"]
    return (score + (frame["job"] == "nurse")).to_numpy(dtype=float)


class DonorChecks:
    dependence = None

    def explain(self, model, rows, background, **options):
        options = {"tolerance": 0.03, "n_jobs": 1, **options}
        return kinshap.explain(model, rows, background, dependence=self.dependence, **options)

    def test_discrete_data_gets_its_exact_conditionals(self):
        cells = np.array(list(product([0.0, 1.0, np.nan], [0.0, 5.0], [1.0, 2.0])))
        counts = np.array([9, 2, 3, 4, 2, 7, 5, 14, 3, 11, 8, 2]) * 1000

        def model(x):
            return np.nan_to_num(x[:, 0], nan=3) * x[:, 2] + x[:, 1]

        def payoff(known):
            codes = np.nan_to_num(cells, nan=-1)[:, known]
            same = (codes[:, None] == codes).all(axis=2) * counts
            return same @ model(cells) / same.sum(axis=1)

        found = self.explain(model, cells, cells, weights=counts, tolerance=0.002)
        assert (np.abs(found.values - shapley(payoff, 3)) < 4.5 * found.std_errors).all()

    def test_the_empty_coalition_draws_from_the_whole_weighted_background(self):
        data = correlated(5000, 2)
        weights = np.where(np.arange(5000) < 10, 400, 1 + (data[:, 0] > 0))
        drawn = draw(fit(self.dependence, data, weights), [9, 9], [0, 0], 2**13, 40)[0, :, 0]
        order = np.argsort(data[:, 0])
        counts = np.bincount(data[order, 0].searchsorted(drawn), minlength=5000)
        assert counts.all()
        gap = np.cumsum(counts / len(drawn) - weights[order] / weights.sum())
        assert np.abs(gap).max() < 0.002

    def test_conditional_means_of_a_normal(self):
        sampler = fit(self.dependence, correlated(8000, 3))
        rows = correlated(100, 3, seed=1)
        means = draw(sampler, rows, [1, 1, 0])[:, :, 2].mean(axis=1)
        truth = rows[:, :2].sum(axis=1) / 2.49
        assert np.sqrt(np.mean((means - truth) ** 2)) < 0.15 * truth.std()

    def test_gaps_and_categories_are_information(self):
        rng = np.random.default_rng(0)
        level, absent = rng.integers(12, size=3000), rng.random(3000) < 0.2
        data = pd.DataFrame(
            {
                "label": [f"c{k}" for k in level],
                "gappy": np.where(absent, np.nan, rng.normal(size=3000)),
                "sum": 10 * (level % 3) + 40 * absent + rng.normal(size=3000),
            }
        )
        sampler = fit(self.dependence, data)
        means = draw(sampler, sampler.background.matrix[:100], [1, 1, 0])[:, :, 2].mean(axis=1)
        assert np.abs(means - (10 * (level % 3) + 40 * absent)[:100]).mean() < 1

    @pytest.mark.parametrize("weight", [1, 1000])
    def test_a_background_row_is_a_small_part_of_its_own_donors(self, weight):
        data = correlated(300, 12)
        sampler = fit(self.dependence, data, np.full(300, weight))
        drawn = draw(sampler, data[:100], np.arange(12) < 11)[:, :, 11]
        assert (drawn == data[:100, 11:]).mean() < 0.07

    def test_error_bars_cover(self):
        data, rows = correlated(2500, 5), correlated(20, 5, seed=1)
        explainer = kinshap.Explainer(curved, data, dependence=self.dependence)
        sampler = fit(self.dependence, data)

        def payoff(known):
            if not known.any():
                return np.full(len(rows), curved(data).mean())
            samples = draw(sampler, rows, known, 2**13, 3).reshape(-1, 5)
            return curved(samples).reshape(len(rows), -1).mean(axis=1)

        truth, covered = shapley(payoff, 5), []
        fixed = _Fitted(sampler)
        for seed, method in product(range(8), ["kernel", "permutation"]):
            found = kinshap.explain(
                curved, rows, data, dependence=fixed, method=method, seed=seed, tolerance=0.02
            )
            covered.append(np.abs(found.values - truth) < 1.96 * found.std_errors)
        assert 0.91 < np.mean(covered) < 0.99
        found = explainer(rows[:2])
        assert (np.abs(found.values - truth[:2]) < 4.5 * found.std_errors).all()

    def test_every_sample_is_a_valid_row(self):
        background, seen = awkward(200), []
        rows = background[:4].astype({"loans": float})
        rows.loc[0, ["job", "id", "income"]] = ["pilot", "stranger", 1e9]
        rows.loc[1, "loans"] = np.nan

        def model(frame):
            seen.append(frame)
            return awkward_model(frame)

        found = self.explain(model, rows, background, groups=REGION)
        samples, allowed = pd.concat(seen), pd.concat([background, rows])
        for name in background:
            assert (samples[name].isin(allowed[name]) | samples[name].isna()).all()
        assert (samples[REGION["region"]].sum(axis=1) == 1).all()
        np.testing.assert_allclose(found.base_values + found.values.sum(1), awkward_model(rows))
        assert not found.values[:, [4, 5]].any()

    def test_a_row_is_the_same_alone_in_a_batch_on_threads_and_unpickled(self):
        background = awkward(2500)
        options = {"dependence": self.dependence, "groups": REGION, "tolerance": 0.03}
        batch = kinshap.explain(awkward_model, background[:9], background, n_jobs=3, **options)
        explainer = kinshap.Explainer(awkward_model, background, n_jobs=1, **options)
        alone = pickle.loads(pickle.dumps(explainer))(background[7:8])
        np.testing.assert_array_equal(alone.values[0], batch.values[7])

    def test_weights_are_repeated_rows(self):
        data, weights = correlated(150, 4), np.arange(150) % 4
        weighted = self.explain(curved, data[:5], data, weights=weights)
        repeated = self.explain(curved, data[:5], data.repeat(weights, axis=0))
        np.testing.assert_array_equal(weighted.values, repeated.values)

    def test_units_change_nothing(self):
        data, rows = correlated(400, 4), correlated(5, 4, seed=1)
        units = np.array([1e-9, 1, 3e7, 0.1])
        scaled = self.explain(lambda x: curved(x / units), rows * units, data * units)
        np.testing.assert_allclose(
            scaled.values, self.explain(curved, rows, data).values, atol=1e-9
        )

    @pytest.mark.parametrize("unit", [1, 1000])
    def test_duplicate_columns_share_their_credit(self, unit):
        data = correlated(1000, 6)
        data[::7, 0] = np.nan
        data[:, 5] = unit * data[:, 0]
        found = self.explain(
            lambda x: np.nan_to_num(x[:, 0], nan=2) + x[:, 1], data[:10], data, tolerance=0.005
        )
        errors = found.std_errors[:, 0] + found.std_errors[:, 5]
        assert (np.abs(found.values[:, 0] - found.values[:, 5]) < 3.5 * errors).all()

    def test_a_known_category_settles_its_twin(self):
        data = awkward(300)[["job", "income", "loans"]]
        data["code"] = data["job"].map({"clerk": "z", "nurse": None, None: "a"})
        sampler = fit(self.dependence, data)
        rows = sampler.background.matrix[:30]
        drawn = draw(sampler, rows, [1, 1, 1, 0], 64)[:, :, 3]
        np.testing.assert_array_equal(drawn, np.broadcast_to(rows[:, 3:], drawn.shape))

    @pytest.mark.parametrize("shape", [(1, 3), (2, 3), (8, 60)])
    def test_tiny_backgrounds(self, shape):
        data, rows = correlated(*shape), correlated(2, shape[1], seed=1)
        found = self.explain(curved, rows, data, tolerance=0.1)
        assert np.isfinite(found.std_errors).all()
        np.testing.assert_allclose(found.values.sum(1), curved(rows) - curved(data).mean())


class _Fitted(kinshap.dependence.Dependence):
    """One fitted game, whatever the seed of the sampling."""

    name = "fitted"

    def __init__(self, sampler):
        self.sampler = sampler

    def fit(self, background, seed):
        return self.sampler
