import numpy as np
import pytest
from donor_checks import DonorChecks, correlated, draw, fit
from scipy.special import ndtri

from kinshap.dependence.neighbours.ctree import CTree


class TestCTree(DonorChecks):
    dependence = CTree()


def best_leaves(x, y, members, row, least):
    """A row's leaf in each least-squares tree that is split as far as it goes: cuts can tie."""
    cuts = [x[members] <= value for value in np.unique(x[members])]
    cuts = [left for left in cuts if least <= left.sum() <= len(members) - least]
    if not cuts:
        yield members
    centred = y[members] - y[members].mean()
    gains = [centred[left].sum() ** 2 / left.sum() / (~left).sum() for left in cuts]
    for left, gain in zip(cuts, gains, strict=True):
        if gain > max(gains) - 1e-12:
            side = left == (row <= x[members][left].max())
            yield from best_leaves(x, y, members[side], row, least)


@pytest.mark.parametrize("seed", range(5))
def test_draws_are_the_leaf_of_a_least_squares_tree(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(20, size=30).astype(float)
    y = np.exp((x + rng.random(30)) / 5)
    scores = np.argsort(np.argsort(y))
    sampler = fit(CTree(alpha=1, min_leaf_size=5), np.column_stack([x, y]))
    for row, drawn in zip(x, draw(sampler, np.column_stack([x, y]), [1, 0])[:, :, 1], strict=True):
        leaves = best_leaves(x, ndtri((scores + 0.5) / 30), np.arange(30), row, 5)
        expected = np.array([np.bincount(leaf, minlength=30) / len(leaf) for leaf in leaves])
        shares = (drawn[:, None] == y).mean(axis=0)
        assert (expected.min(axis=0) - 0.004 < shares).all()
        assert (shares < expected.max(axis=0) + 0.004).all()


def test_independent_columns_are_split_no_more_often_than_alpha():
    split = []
    for seed in range(100):
        data = np.random.default_rng(seed).normal(size=(60, 6))
        drawn = draw(fit(CTree(alpha=0.1), data), data[0], np.arange(6) < 3, 31)
        split.append(len(np.unique(drawn[0, :, 5])) < 31)
    assert np.mean(split) <= 0.1


def test_leaves_keep_their_least_size():
    data = correlated(60, 4)
    sampler = fit(CTree(alpha=1, min_leaf_size=12), data)
    sizes = [len(np.unique(one[:, 3])) for one in draw(sampler, data, [1, 1, 1, 0], 31)]
    assert 12 <= min(sizes) < 24


@pytest.mark.parametrize("options", [{"alpha": 0}, {"alpha": 1.5}, {"min_leaf_size": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CTree(**options)
