"""A category of thousands of labels tells what it really tells, and no more."""

import numpy as np
import pandas as pd
import pytest
from donor_checks import draw, fit

import kinshap
from kinshap.dependence import Empirical, Mixture

OPTIONS = {"tolerance": 0.02, "n_jobs": 1}


def postcodes(n_labels, n_rows, share, skew=0):
    """A table in which the label explains a share of two columns, and those parts."""
    rng = np.random.default_rng(0)
    chances = np.arange(1, n_labels + 1.0) ** -skew
    labels = rng.choice(n_labels, n_rows, p=chances / chances.sum())
    told = rng.normal(0, share**0.5, (n_labels, 2))[labels]
    values = told + rng.normal(0, (1 - share) ** 0.5, told.shape)
    table = pd.DataFrame(values, columns=["income", "age"])
    return table.assign(postcode=pd.Categorical(labels)), told


@pytest.mark.parametrize(
    ("dependence", "n_labels", "n_rows"),
    [("auto", 2000, 40_000), ("mixture", 5000, 100_000), ("empirical", 500, 20_000)],
)
def test_a_postcode_gets_half_of_what_it_tells(dependence, n_labels, n_rows):
    table, told = postcodes(n_labels, n_rows, 0.8)
    found = kinshap.explain(
        lambda t: t["income"] + t["age"], table[:50], table[50:], dependence=dependence, **OPTIONS
    )
    truth = (told[:50] - table[["income", "age"]].mean().to_numpy()).sum(axis=1) / 2
    assert np.abs(found.values[:, 2] - truth).mean() < 0.2 * np.abs(truth).mean()


@pytest.mark.parametrize("n_labels", [300, 2000])
def test_labels_that_are_noise_tell_nothing_even_of_background_rows(n_labels):
    table, _ = postcodes(n_labels, 10 * n_labels, 0)
    found = kinshap.explain(lambda t: t["income"], table[:50], table, **OPTIONS)
    assert np.abs(found.values[:, 2]).mean() < 0.02


def test_a_label_of_few_rows_is_trusted_as_far_as_it_should_be():
    table, _ = postcodes(3000, 13_000, 0.3)
    new, sampler = table[:1000], fit(Mixture(), table[1000:])
    rows = sampler.background.schema.encode(new).matrix
    expected = draw(sampler, rows, [0, 0, 1], 64)[..., 0].mean(axis=1)
    assert np.polyfit(expected, new["income"], 1)[0] == pytest.approx(1, abs=0.2)


def test_a_half_learns_nothing_from_the_other_half():
    table, _ = postcodes(3000, 12_000, 0.5)
    half, other = fit(Mixture(), table).background.halves(np.random.default_rng(0))
    sampler = Mixture().fit(half, 0)
    rows = other.matrix[~sampler.unreadable(other.matrix).any(axis=1)][:2000]
    expected = draw(sampler, rows, [0, 0, 1], 32)[..., 0].mean(axis=1)
    # With its own value in its label's mean, a row would be predicted better than by the truth.
    assert 0.5 < np.mean((expected - rows[:, 0]) ** 2) < 0.8


@pytest.mark.parametrize("dependence", [Mixture(), Empirical()])
def test_drawn_labels_keep_their_shares_and_suit_the_known_columns(dependence):
    table, told = postcodes(1000, 20_000, 0.8, skew=1)
    sampler = fit(dependence, table)
    codes = table["postcode"].cat.codes.to_numpy()
    drawn = draw(sampler, [0, 0, 0], [0, 0, 0], 2**12, 8)[0, :, 2].astype(int)
    np.testing.assert_allclose(
        np.bincount(drawn)[:5] / len(drawn), np.bincount(codes)[:5] / len(codes), atol=0.025
    )
    by_label = pd.DataFrame(told).groupby(codes).mean().to_numpy()
    rows = np.array([[1, -1, 0], [-1, 1, 0]])
    drawn = draw(sampler, rows, [1, 1, 0])[..., 2].astype(int)
    chances = np.bincount(codes) * np.exp(-np.square(by_label - rows[:, None, :2]).sum(2) / 0.4)
    truth = chances @ by_label / chances.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(by_label[drawn].mean(axis=1), truth, atol=0.2)


def test_a_new_or_missing_label_tells_nothing():
    table, _ = postcodes(300, 6000, 0.8)
    table["postcode"] = table["postcode"].astype(str).astype(object)
    rows = table[:2].assign(postcode=["new", np.nan])
    with pytest.warns(UserWarning, match="new"):
        found = kinshap.explain(lambda t: t["income"], rows, table, dependence="mixture", **OPTIONS)
    assert (np.abs(found.values[:, 2]) < 4 * found.std_errors[:, 2] + 1e-9).all()
