import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import fcluster

import kinshap


@pytest.fixture
def frame():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 500))
    band = pd.cut(b, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"])
    return pd.DataFrame({"a": a, "b": b, "$\\c{$": c, "near a": noise / 5 - a, "band": band})


def test_clusters_serve_as_groups(frame):
    clusters = kinshap.feature_clusters(frame)
    assert clusters.groups == {"a + near a": ["a", "near a"], "b + band": ["b", "band"]}
    result = kinshap.explain(
        lambda X: X["a"] + X["near a"],
        frame[:3],
        frame,
        dependence="marginal",
        groups=clusters.groups,
    )
    assert result.feature_names == list(clusters.to_frame()["cluster"].unique())
    np.testing.assert_allclose(result.values[:, 0], result.predictions - result.base_values)
    assert clusters.to_frame().set_index("feature").loc["band", "nearest"] == "b"
    assert "2 clusters and 1 alone" in repr(clusters)


def test_a_table_without_names_gives_positions(frame):
    assert list(kinshap.feature_clusters(frame.iloc[:, :4].to_numpy()).groups.values()) == [[0, 3]]


def test_given_groups_stay_whole_and_names_do_not_clash(frame):
    frame["a + near a"] = 1.0
    groups = kinshap.feature_clusters(frame, groups={"g": ["band", "$\\c{$"]}).groups
    assert groups == {"a + near a'": ["a", "near a"], "b + g": ["b", "$\\c{$", "band"]}


@pytest.mark.parametrize("link", ["single", "complete", "average"])
def test_cuts_agree_with_scipy(link):
    rng = np.random.default_rng(1)
    clusters = kinshap.feature_clusters(
        rng.normal(size=(99, 4)) @ rng.normal(size=(4, 12)), link=link
    )
    for cut, labels in [
        (clusters.cut(threshold=0.6), fcluster(clusters.linkage, 0.4, "distance")),
        (clusters.cut(n_clusters=3), fcluster(clusters.linkage, 3, "maxclust")),
    ]:
        expected = {tuple(np.flatnonzero(labels == label)) for label in labels}
        assert set(map(tuple, cut.members)) == expected


def test_the_dendrogram_joins_at_the_association(frame):
    clusters = kinshap.feature_clusters(frame)
    ax = clusters.plot(ax=Figure().subplots())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    first = ax.collections[-1].get_segments()[0]
    assert {labels[int(line)] for line in first[:, 1]} == {"a", "near a"}
    assert first[1, 0] == pytest.approx(abs(frame["a"].corr(frame["near a"], "spearman")))
    ax.figure.savefig(io.BytesIO())


@pytest.mark.parametrize("n_columns", [1, 200])
def test_one_column_and_many(n_columns):
    clusters = kinshap.feature_clusters(np.random.default_rng(2).normal(size=(200, n_columns)))
    assert clusters.groups == {} and len(clusters.to_frame()) == n_columns
    assert (
        len(clusters.plot(ax=Figure().subplots()).collections[-1].get_segments()) == n_columns - 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 2}, "0 to 1"),
        ({"threshold": 1, "n_clusters": 2}, "Pass one"),
        ({"link": "ward"}, "single"),
    ],
)
def test_bad_options_name_the_fix(frame, options, message):
    with pytest.raises(ValueError, match=message):
        kinshap.feature_clusters(frame, **options)
