"""Default values on tables of few possible rows, and for rows of small groups."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from donor_checks import draw, fit

import kinshap

N_ROWS = 3000
OPTIONS = {"tolerance": 0.01, "n_jobs": 1}


def counted_values(outputs, table, row):
    """Shapley values of the mean output among the rows that match on the known columns."""
    matches = table == table[row]
    orders = list(permutations(range(table.shape[1])))
    values = np.zeros(table.shape[1])
    for order in map(list, orders):
        means = [outputs[matches[:, order[:k]].all(axis=1)].mean() for k in range(len(order) + 1)]
        values[order] += np.diff(means) / len(orders)
    return values


def discrete_table(kind):
    rng = np.random.default_rng(0)
    a, b, town = rng.integers([2, 2, 40], size=(N_ROWS, 3)).T
    columns = {
        "parity": [a ^ b, a, b, town % 3],
        "ungrouped one-hot": [town % 5 == k for k in range(5)],
        "nested": [town % 5, town, town % 10, a + b],
    }
    return np.column_stack(columns[kind]).astype(int)


@pytest.mark.parametrize("dependence", ["auto", "empirical"])
@pytest.mark.parametrize("kind", ["parity", "ungrouped one-hot", "nested"])
def test_rows_that_repeat_by_chance_give_the_counted_values(kind, dependence):
    table = discrete_table(kind)

    def model(rows):
        return np.cos(2.0 * rows[:, 0]) + 0.2 * rows[:, 3]

    found = kinshap.explain(model, table[:5], table, dependence=dependence, **OPTIONS)
    truth = [counted_values(model(table), table, row) for row in range(5)]
    # The committee has smoother members too, and its errors have to count what they miss.
    doubt = 1.96 * found.std_errors if dependence == "auto" else 0
    assert (np.abs(found.values - truth) <= np.maximum(0.08 * model(table).std(), doubt)).all()


def test_five_distinct_rows_can_be_compared_and_pictured():
    table = discrete_table("ungrouped one-hot")
    found = kinshap.compare_dependence(
        lambda rows: rows[:, 0], table, ["marginal", "empirical"], n_jobs=1
    )
    scores = found.to_frame().set_index("dependence")
    # Unknown in half of the coalitions: 0.2 × 0.8 / 2 alone, and less as the others show.
    others = np.arange(1, 5)
    hidden, unseen = 1 - others / 5, 5 - others
    truth = {"marginal": 0.08, "empirical": np.mean(hidden * (unseen - 1) / unseen / 5)}
    for name, expected in truth.items():
        assert scores["mse_v"][name] == pytest.approx(expected, abs=3 * scores["std_error"][name])
    assert kinshap.dependence_fit(table, "empirical").to_frame()["distance"].max() < 0.04


@pytest.mark.parametrize(
    ("mark", "share"),
    [("label", 0.003), ("label", 0.005), ("gap", 0.006), (0.0, 0.04), (0.0, 0.1), (999.0, 0.015)],
)
def test_a_small_group_that_stands_apart_tells_what_it_should(mark, share):
    rng = np.random.default_rng(0)
    group = np.arange(N_ROWS) < share * N_ROWS
    usual = rng.choice(list("abc"), N_ROWS) if mark == "label" else rng.normal(size=N_ROWS)
    table = pd.DataFrame(
        {
            "mark": np.where(group, np.nan if mark == "gap" else mark, usual),
            "level": np.where(group, 6 + rng.normal(size=N_ROWS) / 3, rng.normal(size=N_ROWS)),
            "noise": rng.normal(size=N_ROWS),
        }
    )
    found = kinshap.explain(
        lambda rows: rows["level"], table[:3], table, dependence="mixture", **OPTIONS
    )
    half = (table["level"][group].mean() - table["level"].mean()) / 2
    np.testing.assert_allclose(found.values[:, 0], half, rtol=0.06)


@pytest.mark.parametrize("dependence", ["auto", "mixture", "empirical"])
def test_many_small_groups_beside_other_structure_tell_what_they_should(dependence):
    rng = np.random.default_rng(0)
    size, n_groups = 20_000 if dependence == "empirical" else 4000, 12
    turn, group = 12 * rng.random(size), np.minimum(np.arange(size) // 10, n_groups)
    rare = group < n_groups
    side = np.where(group % 2, 1, -1)
    table = pd.DataFrame(
        {
            "mark": [f"g{k}" for k in group],
            "level": np.where(rare, 6 * side + rng.normal(size=size) / 3, np.cos(turn)),
            "x": turn * np.cos(turn),
            "y": turn * np.sin(turn),
        }
    )
    rows, options = table[rare][::10], {"groups": {"place": ["x", "y"]}, **OPTIONS}
    seen = kinshap.Explainer(lambda t: t["level"], table, dependence=dependence, **options)
    # The mark tells all if it comes before the level, and the place tells nothing of a group.
    found, truth = seen(rows)[:, 0], 6 * side[rare][::10, None] / 2
    if dependence == "auto":
        # A half has five rows of a group, which each member shrinks in its own way.
        assert (np.abs(found.values - truth) <= 1.96 * found.std_errors).all()
    allowed = 0.3 if dependence == "auto" else 0.12
    assert (found.values / truth).mean() == pytest.approx(1, abs=allowed)


def test_a_small_group_gets_its_component_in_a_wide_table_that_has_no_room():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(16, 90))
    group = np.arange(N_ROWS) < 12
    table = pd.DataFrame(
        centres[rng.integers(16, size=N_ROWS) * ~group] + rng.normal(size=(N_ROWS, 90))
    )
    table[0] = np.where(group, 6, 0) + rng.normal(size=N_ROWS) / 2
    table[90] = group
    sampler = fit(kinshap.dependence.Mixture(), table)
    drawn = draw(sampler, sampler.background.matrix[0], np.arange(91) == 90)[0, :, 0]
    assert sampler.info["n_components"] <= 16
    assert drawn.mean() == pytest.approx(table[0][group].mean(), rel=0.06)
