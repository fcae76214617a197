"""What all dependences share: infinite values, parts of a background, and IDs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from donor_checks import REGION, awkward, correlated, draw, fit

import kinshap
from kinshap.dependence import DEPENDENCES, Marginal, NotApplicable

OPTIONS = {"tolerance": 0.02, "n_jobs": 1}
BY_RANKS = ["copula", "mixture", "empirical", "ctree"]


def with_infinities():
    table = correlated(1500, 3)
    table[table[:, 0] > 1.5, 0], table[table[:, 0] < -2, 0] = np.inf, -np.inf
    return table


@pytest.mark.parametrize("dependence", ["marginal", *BY_RANKS])
def test_an_infinite_value_is_the_most_extreme_one(dependence):
    table = with_infinities()
    finite = table.clip(-50, 50)
    background = fit(Marginal(), finite).background
    rows = [table[:, 0].argmax(), table[:, 0].argmin(), 0, 1]
    samplers = [
        DEPENDENCES[dependence]().fit(type(background)(matrix, *parts), 0)
        for parts in [(background.weights, 1500, background.schema, background.players)]
        for matrix in (np.asfortranarray(table), background.matrix)
    ]
    for known in ([1, 0, 0], [0, 1, 0]):
        drawn, expected = (
            draw(sampler, sampler.background.matrix[rows], known) for sampler in samplers
        )
        assert np.isinf(drawn).any() and not np.isnan(drawn).any()
        np.testing.assert_allclose(
            drawn.clip(-3, 3).mean(1), expected.clip(-3, 3).mean(1), atol=0.1
        )
    assert np.isfinite(samplers[0].controls(np.linspace(0, 0.999, 200))).all()


def test_the_gaussian_refuses_infinite_values():
    background = fit(Marginal(), correlated(100, 3)).background
    explainer = kinshap.Explainer(lambda X: X[:, 0], background.matrix, dependence="gaussian")
    with pytest.raises(ValueError, match="infinite values in"):
        explainer(np.array([[0, np.inf, 0]]))
    background.matrix[5, 1] = np.inf
    with pytest.raises(NotApplicable, match="infinite ones in"):
        DEPENDENCES["gaussian"]().fit(background, 0)


@pytest.mark.parametrize("dependence", ["mixture", "empirical", "ctree"])
@pytest.mark.parametrize("n_rows", [1, 2, 5, 100])
def test_a_part_draws_its_own_values_and_keeps_the_blocks_of_the_whole(dependence, n_rows):
    whole = fit(Marginal(), awkward(400), groups=REGION).background
    part = whole.take(np.arange(n_rows))
    sampler = pickle.loads(pickle.dumps(DEPENDENCES[dependence]().fit(part, 0)))
    drawn = draw(sampler, part.matrix[:2], np.arange(10) == 1, 64).reshape(-1, 10)
    for own, found in zip(part.matrix.T, drawn.T, strict=True):
        assert np.isin(np.nan_to_num(found, nan=-9), np.nan_to_num(own, nan=-9)).all()
    assert (drawn[:, 6:].sum(axis=1) == 1).all()


@pytest.mark.parametrize("dependence", BY_RANKS)
def test_a_lone_counter_gets_no_credit(dependence):
    table = pd.DataFrame(correlated(300, 2), columns=["a", "b"]).assign(n=np.arange(300) / 4)
    rows = table[:4].assign(n=[0, 30, 74, 9000.0])
    found = kinshap.explain(lambda t: t["a"], rows, table, dependence=dependence, **OPTIONS)
    assert found.info["modelled_apart"] == [["n"]]
    assert (np.abs(found.values[:, 2]) < 4 * found.std_errors[:, 2] + 1e-9).all()
