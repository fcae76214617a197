import io
import time

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import kendalltau
from sklearn.linear_model import LinearRegression

import kinshap
from kinshap.methods import Divisive, Kernel
from kinshap.studies import metrics

DATA = np.random.default_rng(0).normal(size=(200, 6)) @ np.random.default_rng(1).normal(size=(6, 6))
FEW = Kernel(n_coalitions=16, n_draws=10, paired=False)


def curved(X):
    return np.tanh(X[:, 0] * X[:, 1]) + X[:, 2] * np.sin(X[:, 3]) + X[:, 4]


def test_metrics_on_known_cases():
    reference = np.array([[4.0, -3, 2, 1], [0, 0, 0, 0]])
    values = np.array([[4.0, -1, 1, 2], [0, 0, 0, 0]])
    assert metrics.mean_absolute_error(values, reference) == 0.5
    assert metrics.kendall_tau(values, reference) == pytest.approx(4 / 6)
    assert metrics.kendall_tau(0 * values, reference) == 0
    assert metrics.top_k_agreement(values[:1], reference[:1], 2) == 0.5
    assert metrics.skill_score(1, 4) == 0.75 and np.isnan(metrics.skill_score(1, 0))
    tied = np.array([[5, 1, 1 + 1e-13, 0]])
    assert metrics.top_k_agreement(np.array([[5.0, 2, 1, 0]]), tied, 2) == 1
    assert metrics.top_k_agreement(np.array([[0.0, 2, 1, 0]]), tied, 2) == 0.5


def test_scores_are_those_of_separate_runs():
    options = {"dependence": "marginal", "groups": {"pair": [0, 5]}}
    methods = [FEW, Divisive(join="none"), "exact"]
    found = kinshap.compare_methods(curved, DATA[:6], DATA, methods, n_repeats=2, **options)
    frame = found.to_frame().set_index("method")
    assert list(frame.index[1:]) == ["divisive(join=none)", "exact"]
    truth = kinshap.explain(curved, DATA[:6], DATA, method="exact", **options).values
    runs = [kinshap.explain(curved, DATA[:6], DATA, method=FEW, seed=s, **options) for s in (0, 1)]
    taus = [kendalltau(a, b).statistic for r in runs for a, b in zip(r.values, truth, strict=True)]
    first = frame.iloc[0]
    assert first["mae"] == pytest.approx(np.mean([np.abs(r.values - truth) for r in runs]))
    assert first["kendall_tau"] == pytest.approx(np.mean(taus))
    assert first["evaluations"] == 160
    np.testing.assert_allclose(frame["skill"], 1 - frame["mae"] / first["mae"])
    assert frame.loc["exact", ["mae", "kendall_tau", "top_k"]].tolist() == pytest.approx([0, 1, 1])
    assert (frame["gap"] > 0).tolist() == [False, True, False]
    assert "The reference is exact." in repr(found)


def test_a_sampled_reference_is_far_more_precise_than_what_it_judges():
    slopes = np.arange(6.0)
    linear = LinearRegression().fit(DATA, DATA @ slopes)
    latent = kinshap.explain(linear, DATA[:4], DATA, dependence="gaussian").values
    methods = {"rough": {"method": "permutation", "tolerance": 0.05}, "few": FEW}
    found = kinshap.compare_methods(
        lambda X: X @ slopes, DATA[:4], DATA, methods, dependence="gaussian", tolerance=0.05
    )
    assert np.abs(found.reference.values - latent).mean() < found.to_frame()["mae"].min() / 3
    assert not found.info["unresolved"]


def test_a_coarse_reference_is_called_out_and_a_wrong_one_refused():
    options = {"dependence": "gaussian", "n_repeats": 1}
    coarse = kinshap.explain(curved, DATA[:3], DATA, dependence="gaussian", tolerance=0.5, seed=9)
    with pytest.warns(kinshap.ConvergenceWarning, match="too coarse to judge auto"):
        kinshap.compare_methods(curved, DATA[:3], DATA, "auto", reference=coarse, **options)
    with pytest.raises(ValueError, match="other rows"):
        kinshap.compare_methods(curved, DATA[3:6], DATA, [FEW], reference=coarse, **options)


def test_a_method_with_its_own_dependence_is_judged_on_the_common_one():
    linear = LinearRegression().fit(DATA, curved(DATA))
    methods = {"independent": {"dependence": "marginal"}, "same": "auto"}
    found = kinshap.compare_methods(linear, DATA[:4], DATA, methods, dependence="gaussian")
    marginal = linear.coef_ * (DATA[:4] - DATA.mean(axis=0))
    conditional = kinshap.explain(linear, DATA[:4], DATA, dependence="gaussian").values
    np.testing.assert_allclose(found.to_frame()["mae"], [np.abs(marginal - conditional).mean(), 0])


def test_default_methods_and_plots_with_several_outputs():
    def model(X):
        return np.c_[curved(X), X[:, 0]]

    found = kinshap.compare_methods(model, DATA[:3], DATA[:30], dependence="marginal", n_repeats=1)
    assert (found.to_frame()["evaluations"] <= 50_000).all()
    ax = found.plot.row(1, output=0, ax=Figure().subplots())
    drawn = sorted(bar.get_width() for bar in ax.containers[0])
    assert drawn == pytest.approx(
        sorted(found.explanations["kernel, 50 coalitions"].values[1, :, 0])
    )
    ax = found.plot(ax=Figure().subplots())
    assert ax.lines[0].get_ydata()[0] == found.to_frame()["mae"][0]
    ax.figure.savefig(io.BytesIO())


def test_labels_stay_text():
    found = kinshap.compare_methods(
        curved, DATA[:2], DATA[:20], {"_$\\bad{$\x1b[31m": FEW}, dependence="marginal"
    )
    assert "\x1b" not in repr(found)
    for draw in (found.plot, found.plot.row):
        draw(ax=Figure().subplots()).figure.savefig(io.BytesIO())


@pytest.mark.parametrize("n_repeats", [1, 3])
def test_seconds_leave_out_the_first_run(n_repeats, monkeypatch):
    calls = []
    monkeypatch.setattr(time, "perf_counter", lambda: 1000.0 * (len(calls) > 1) + len(calls))

    def model(X):
        calls.append(len(X))
        return curved(X)

    options = {"dependence": "marginal", "n_repeats": n_repeats}
    found = kinshap.compare_methods(model, DATA[:2], DATA[:20], [FEW], **options)
    assert 0 < found.to_frame()["seconds"][0] < 1000


@pytest.mark.parametrize(
    ("methods", "message"), [([], "empty"), (["fast"], "divisive"), ({"a": {"seed": 1}}, "'seed'")]
)
def test_bad_methods_name_the_fix(methods, message):
    with pytest.raises(ValueError, match=message):
        kinshap.compare_methods(curved, DATA[:2], DATA, methods)


@pytest.mark.parametrize(
    ("rows", "dependence", "message"),
    [(200, "gaussian", 'Pass dependence="marginal"'), (50, "marginal", "another base value")],
)
def test_a_reference_of_another_game_is_refused(rows, dependence, message):
    reference = kinshap.explain(curved, DATA[:2], DATA[:rows], dependence="marginal")
    with pytest.raises(ValueError, match=message):
        kinshap.compare_methods(
            curved, DATA[:2], DATA, [FEW], reference=reference, dependence=dependence
        )


def test_skill_is_against_the_first_method_that_is_not_exact_under_one_bar(capsys):
    options = {"dependence": "marginal", "progress": True}
    found = kinshap.compare_methods(curved, DATA[:2], DATA[:20], ["exact", FEW], **options)
    assert found.to_frame()["skill"].tolist() == [1, 0]
    assert "Skill is against kernel" in repr(found)
    bars = capsys.readouterr().err
    assert "Comparing methods" in bars
    assert "Explaining" not in bars


def test_under_a_committee_only_the_computation_is_compared():
    options = {"methods": ["kernel"], "n_repeats": 1, "max_evaluations": 2000, "n_jobs": 1}
    comparison = kinshap.compare_methods(curved, DATA[:2], DATA, **options)
    found = comparison.explanations["kernel"]
    assert found.info["dependence"] == "committee" and found.info["tolerance"] == 0.005
    assert "at tolerance 0.005" in repr(comparison)
    assert 0.4 < comparison.to_frame()["mae"][0] / found.sampling_errors.mean() < 1.5
