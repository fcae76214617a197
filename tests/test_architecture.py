"""What the design promises to those who extend it."""

import doctest
import importlib
import inspect
import pkgutil

import matplotlib.pyplot as plt
import numpy as np
import pytest
import truth

import kinshap
from kinshap.game import Game, Hints, Request, Walks
from kinshap.methods import Auto, Stopping
from kinshap.methods.adaptive.design import Combined, Design
from kinshap.methods.adaptive.error_floor import ErrorFloor
from kinshap.methods.adaptive.schedule import Schedule, run_until_converged

MODULES = [
    each.name
    for each in pkgutil.walk_packages(kinshap.__path__, "kinshap.")
    if each.name != "kinshap.__main__"
]
PUBLIC = ["kinshap", "kinshap.dependence", "kinshap.methods", "kinshap.batch", "kinshap.via"]


@pytest.mark.parametrize("name", MODULES)
def test_the_docstrings_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed = doctest.testmod(importlib.import_module(name)).failed
    plt.close("all")
    assert not failed


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_has_numpydoc_with_an_example(package):
    module, lacking = importlib.import_module(package), []
    for name in module.__all__:
        thing = getattr(module, name)
        needed = (
            ["Examples", "Parameters", "Returns"] if inspect.isfunction(thing) else ["Examples"]
        )
        if callable(thing):
            lacking += [(name, each) for each in needed if f"{each}\n" not in (thing.__doc__ or "")]
    assert lacking == []


def test_help_lists_every_option_and_its_values():
    options = inspect.signature(kinshap.Explainer).parameters
    names = [*kinshap.dependence.DEPENDENCES, *kinshap.methods.METHODS, "tree_path", "raw"]
    wanted = [*(f"{option} : " for option in options), *(f'"{name}"' for name in names)]
    assert [each for each in wanted if each not in kinshap.explain.__doc__] == []


class SquaredLoss(Game):
    """SAGE: what a coalition takes off the mean squared error. It needs only a problem's game."""

    def __init__(self, game, y):
        self.game, self.y, self.n_players = game, y[:, None], game.n_players
        self.exact_draws, self.scale = game.exact_draws, np.zeros(1)
        self.empty, self.full = self.gain(game.empty), self.gain(game.full)

    def gain(self, first, second=None):
        second = first if second is None else second
        return -np.mean((self.y - first) * (self.y - second), axis=-2, keepdims=True)

    def payoffs(self, request, rows):
        every = np.arange(len(self.y))
        if request.draws is None:
            return self.gain(self.game.payoffs(request, every))
        # The square of one noisy mean would be biased, and a product of two is not.
        other = Request(request.coalitions, request.draws, (request.streams * 7919) % 1)
        return self.gain(self.game.payoffs(request, every), self.game.payoffs(other, every))


@pytest.mark.parametrize("dependence", ["marginal", "gaussian"])
def test_sage_is_one_short_game(dependence):
    X, slopes = truth.correlated(200, 3), np.array([2.0, -1.0, 0.0])
    y, centred, covariance = X @ slopes + np.sin(np.arange(200)), X - X.mean(axis=0), np.cov(X.T)

    def loss(known):
        expected = np.where(known, centred, 0)
        if dependence == "gaussian" and known.any():
            solved = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known])
            expected = centred[:, known] @ solved
        return -np.mean((y - (expected + X.mean(axis=0)) @ slopes) ** 2)

    problem = kinshap.Explainer(lambda T: T @ slopes, X, dependence=dependence).problem
    game = SquaredLoss(problem.game(X, (X @ slopes)[:, None]), y)
    found = Auto().solve(game, Stopping(tolerance=0.01))
    off = np.abs(found.values[0, :, 0] - truth.by_definition(loss, 3))
    assert (off <= 4 * found.std_errors[0, :, 0] + 1e-9).all()
    assert found.std_errors.max() < 0.05


class Squares(Game):
    """v(S) = |S|², so the player in place k adds 2k + 1, and every pair interacts by 2."""

    n_players, empty, full, scale = 4, np.zeros((1, 1)), np.full((1, 1), 16.0), np.ones(1)

    def payoffs(self, request, rows):
        return request.coalitions[:].sum(axis=1)[:, None, None] ** 2.0


def test_an_order_can_be_walked_one_way():
    ranks = np.array([[2, 0, 3, 1], [0, 1, 2, 3]])
    one_way = Walks(ranks, 1, np.zeros(2), both_ways=False)
    np.testing.assert_array_equal(Squares().steps(one_way, [0])[..., 0, 0].T, 2 * ranks + 1)
    assert one_way.n_evaluations == 8
    assert (Squares().steps(Walks(ranks, 1, np.zeros(2)), [0]) == 4).all()


def test_a_schedule_can_estimate_terms_that_are_not_players():
    class Pairs(Design):
        pairs = np.array(
            [np.isin(range(4), pair) for pair in zip(*np.triu_indices(4, 1), strict=True)]
        )
        request = Request(np.vstack([np.eye(4, dtype=bool), pairs]))
        is_exact = True

        def combine(self, observed, empty, full):
            values = observed[4:] - self.pairs @ observed[:4] + empty
            return Combined(values, 0 * values, np.zeros((8, *values.shape)))

    found = run_until_converged(
        Squares(), Stopping(), Schedule("pairs", 10, lambda *_: Pairs(), n_terms=6)
    )
    assert found.values.ravel().tolist() == [2] * 6


def floor_of(evaluations, variances=(0, 0, 0, 0), **hints):
    game, shape = Squares(), (1, 4, 1)
    game.hints = Hints(**hints)
    evaluations = np.broadcast_to(evaluations, shape[:2])
    return ErrorFloor.of(game, np.ones(shape), np.reshape(variances, shape), evaluations)


def test_the_error_floor_is_never_zero_and_falls_faster_than_sampling_error():
    few, many = floor_of(100).total, floor_of(10_000).total
    assert (many >= 1 / 10_000).all()
    assert (many < few / 99).all()


def test_the_error_floor_rises_with_what_may_have_been_missed():
    plain = floor_of(700).total.ravel()
    assert (floor_of(700, rare_event_size=10.0).total.ravel() >= 3 * 10 / 700).all()
    assert floor_of(700, variances=(1, 0, 0, 0)).total.ravel()[1] > 10 * plain[1]
    skipped = floor_of([700, 7000, 7000, 7000]).total.ravel()
    assert skipped[0] > 5 * plain[0]
    assert (skipped[1:] < plain[1:]).all()
