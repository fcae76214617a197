import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import kinshap
from kinshap.dependence import NotApplicable


@pytest.fixture(scope="module")
def skewed():
    noise = np.random.default_rng(0).standard_normal((1500, 4))
    a, b = noise[:, 0], noise[:, 1]
    columns = {"a": np.exp(a), "b": b, "not a": noise[:, 2] / 2 - a, "like b": b + noise[:, 3]}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def mixed(skewed):
    rows = skewed[:300]
    return rows.assign(
        **{"$x^{2$": np.where(rows.b > 0, "$\\bad$", "<b>")},
        gappy=rows.b.where(rows.a < 2),
        count=np.floor(rows.a).astype(int),
        many=pd.Series(np.arange(300) % 40).astype(str).where(rows.b < 1),
        empty=np.nan,
        constant=1.0,
    )


def axes():
    return Figure(dpi=30).subplots()


def test_the_matrix_is_spearmans_and_clustered(skewed):
    matrix = kinshap.dependence_fit(skewed, "copula").correlation()
    pd.testing.assert_frame_equal(matrix, skewed[matrix.columns].corr("spearman"))
    assert set(matrix.columns[:2]) in ({"a", "not a"}, {"b", "like b"})


def test_shared_gaps_do_not_pass_for_correlation(skewed):
    gapped = skewed.copy()
    gapped.loc[:500, ["a", "b"]] = np.nan
    matrix = kinshap.dependence_fit(gapped, "marginal").correlation()
    assert matrix.loc["a", "b"] == pytest.approx(gapped.corr("spearman").loc["a", "b"])


def test_each_kind_of_misfit_shows(skewed):
    fits = {
        name: kinshap.dependence_fit(skewed, name) for name in ("gaussian", "copula", "marginal")
    }
    gaussian, copula, marginal = (fit.to_frame().set_index("feature") for fit in fits.values())
    drawn = fits["gaussian"].samples().a
    assert gaussian.distance["a"] == pytest.approx(stats.ks_2samp(skewed.a, drawn).statistic)
    assert gaussian.outside["a"] == pytest.approx(
        1 - drawn.between(*skewed.a.agg(["min", "max"])).mean()
    )
    assert gaussian.outside["a"] > 0.05
    assert copula[["distance", "outside", "correlation_error"]].to_numpy().max() < 0.06
    assert marginal.correlation_error["a"] > 0.3
    assert marginal.worst_partner["a"] == "not a"


def test_weights_count(skewed):
    fit = kinshap.dependence_fit(skewed, "marginal", weights=np.where(skewed.b > 0, 9, 1))
    assert (fit.samples().b > 0).mean() == pytest.approx(0.9, abs=0.03)
    assert fit.to_frame().distance.max() < 0.05


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dependence", ["mixture", "empirical", "ctree"])
def test_mixed_columns_are_sampled_in_their_own_types(mixed, dependence):
    fit = kinshap.dependence_fit(mixed, dependence)
    pd.testing.assert_series_equal(fit.samples().dtypes, mixed.dtypes)
    frame = fit.to_frame()
    np.testing.assert_allclose(frame.missing, mixed.isna().mean())
    np.testing.assert_allclose(frame.missing_sampled, frame.missing, atol=0.07)
    assert dependence in repr(fit)


@pytest.mark.filterwarnings("error")
def test_plots_take_any_columns_and_keep_names_as_text(mixed):
    plot = kinshap.dependence_fit(mixed, "marginal").plot
    pairs = [(), ("$x^{2$", "gappy"), ("empty", "constant"), ("many", "count"), (None, 0)]
    drawn = [plot.correlation(ax=axes()), plot.qq(ax=axes())]
    for ax in drawn + [plot.samples(*pair, ax=axes()) for pair in pairs]:
        ax.figure.savefig(io.BytesIO())
    assert len(drawn[1].child_axes) == mixed.shape[1]


def test_plots_draw_the_numbers(skewed):
    fit = kinshap.dependence_fit(skewed, "gaussian")
    shown, below = fit.plot.correlation(ax=axes()).images[0].get_array(), np.tril_indices(4, -1)
    np.testing.assert_allclose(shown[below], fit.correlation().to_numpy()[below])
    np.testing.assert_allclose(shown.T[below], fit.correlation(sampled=True).to_numpy()[below])
    (panel,) = fit.plot.qq(max_features=1, ax=axes()).child_axes
    real, sampled = panel.lines[1].get_data()
    assert [text.get_text() for text in panel.texts] == ["a"]
    assert np.median(real) == pytest.approx(skewed.a.median(), abs=0.02)
    assert np.median(sampled) == pytest.approx(fit.samples().a.median(), abs=0.02)
    real, sampled = (line.get_xdata() for line in fit.plot.samples("b", "a", ax=axes()).lines)
    assert np.isin(real, skewed.b).all()
    assert np.isin(sampled, fit.samples().b).all()


def test_bad_input_is_named(skewed, mixed):
    with pytest.raises(ValueError, match="no model here"):
        kinshap.dependence_fit(skewed, "auto")
    with pytest.raises(ValueError, match="too few distinct rows"):
        kinshap.dependence_fit(skewed[:5])
    with pytest.raises(NotApplicable, match="'many'"):
        kinshap.dependence_fit(mixed, "gaussian")
    with pytest.raises(ValueError, match="'z'"):
        kinshap.dependence_fit(skewed[:50], "marginal").plot.qq("z", ax=axes())


def test_a_committee_draws_rows_like_the_real_ones_and_no_subjects(skewed):
    table = skewed[:400].assign(patient=np.arange(400) // 2)
    frame = kinshap.dependence_fit(table, "committee", subjects="patient").to_frame()
    assert frame["feature"].tolist() == list(skewed)
    assert frame["distance"].max() < 0.1 and frame["correlation_error"].max() < 0.15
