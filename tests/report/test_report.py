"""What the report says, and what it refuses."""

import base64
import html
import json
import re
import zlib

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_explanations import INFO, explanation_of, mixed, noisy
from matplotlib import pyplot
from report_words import words

import kinshap

MARGINAL = INFO | {"question": "marginal", "dependence": "marginal"}
VALUES = np.array([[3.0, 1.0], [1.0, -2.0], [0.5, 4.0], [-2.0, 1.0]])


def packed_texts(page):
    held = json.loads(re.search('id="row-data">(.*?)</script>', page).group(1))["details"]
    planes, count = zlib.decompress(base64.b64decode(held["texts"])), held["textCount"]
    return {planes[k::count].rstrip(b"\0").decode() for k in range(count)}


def with_index(values, index, **members):
    data = pd.DataFrame(np.array(values), index, ["x0", "x1"])
    return explanation_of(values, data=data, **members)


@pytest.mark.usefixtures("undrawn")
class TestWords:
    @pytest.mark.parametrize("question", ["conditional", "marginal", "tree_path"])
    def test_each_question_has_its_own(self, report, question):
        asks = {
            "conditional": "What did knowing this feature tell us",
            "marginal": "What did the model do with this feature",
            "tree_path": "over its training data",
        }
        text = words(report(explanation_of(VALUES, info=INFO | {"question": question})), "scope")
        assert [name for name, phrase in asks.items() if phrase in text] == [question]

    def test_only_probabilities_are_called_percentage_points(self, report):
        assert "percentage points" in words(report(explanation_of(VALUES)))
        text = words(report(explanation_of(VALUES, info=INFO | {"scale": "log-odds"})))
        assert "doubles the odds" in text
        assert "percentage points" not in text

    def test_exact_sampled_and_unconverged(self, report):
        text = words(report(explanation_of(VALUES)))
        assert "The values are exact" in text
        assert "95% error" not in text
        text = words(report(explanation_of(VALUES, 0.1)))
        assert "All 4 rows converged" in text
        assert "widest 95% error of one is ± 0.2." in text
        text = words(report(explanation_of(VALUES, 0.1, converged=[True, False, True, True])))
        assert text.count("1 of 4 rows did not converge") == 2
        assert "rows converged" not in text

    @pytest.mark.parametrize(
        ("sizes", "finding"),
        [
            (
                [9, 7, 5, 1],
                "The most important are x0, x1 and x2, with 95% of all importance. This",
            ),
            ([9, 5, 5.1, 1], "x0, x2 and x1, with 95% of all importance. Their order is partly"),
            (
                [9, 7, 2, 1.9, 1.8, 1],
                "Third place is a tie, within the errors, between x2, x3 and x4.",
            ),
            ([2, 1.9], "First place is a tie, within the errors, between x0 and x1."),
            ([0, 2, 0], "All of the importance lies with x1. This"),
        ],
    )
    def test_the_summary_claims_no_place_within_the_errors(self, report, sizes, finding):
        assert finding in words(report(explanation_of([sizes], 0.1 * np.sign(sizes))))

    def test_fingerprints_follow_the_data_and_the_model(self, report):
        def fingerprints(result):
            return re.findall("[0-9a-f]{16}", words(report(result, rows=[]), "repeat"))

        ours = mixed()
        model, data = fingerprints(ours)
        changed = kinshap.Explanation(**ours._parts() | {"data": ours.data.assign(constant=2)})
        assert [a == b for a, b in zip(fingerprints(changed), [model, data], strict=True)] == [
            True,
            False,
        ]
        assert [a == b for a, b in zip(fingerprints(2 * ours), [model, data], strict=True)] == [
            False,
            True,
        ]
        assert len(fingerprints(ours[0])) == 1

    def test_a_biased_method_claims_nothing(self, report):
        members = {"predictions": VALUES.sum(axis=1) + 1, "converged": np.zeros(4, bool)}
        text = words(report(explanation_of(VALUES, np.nan, **members)))
        assert "The errors are unknown" in text
        assert "The largest gap is 0.75" in text
        for claim in ("add up to its prediction", "equals the prediction", " nan", "95%", "exact"):
            assert claim not in text

    def test_groups_extra_features_and_slices(self, report):
        parts = mixed()._parts() | {"info": INFO | {"extra_features": ["income"]}}
        explanation = kinshap.Explanation(**parts)
        text = words(report(explanation))
        assert "region: north, south" in text
        assert "The model never reads income" in text
        assert "leaves out 7 features" in words(report(explanation[:, :2]))

    def test_a_saved_explanation_gives_the_command_and_notes(self, report, tmp_path):
        info = INFO | {"command": "kinshap explain a.csv", "notes": ["Held-out AUC 0.9."]}
        explanation_of(VALUES, info=info).save(tmp_path / "saved.parquet")
        saved = kinshap.load(tmp_path / "saved.parquet")
        text = words(report(saved))
        assert "kinshap explain a.csv" in text
        assert "Held-out AUC 0.9." in text
        assert "pass the result to write_report as marginal=" in text
        text = words(report(saved, command="kinshap demo", notes=["Another."]))
        assert "kinshap demo" in text
        assert "AUC" not in text

    def test_waterfalls_go_by_label(self, report):
        explanation = with_index(VALUES, [3, 2, 1, 0])
        text = words(report(explanation), "waterfalls")
        found = re.findall(r"Row (\d): the (\w+)", text)
        assert found == [("1", "highest"), ("0", "median"), ("2", "lowest")]
        assert re.findall(r"Row \d", words(report(explanation, rows=[0]), "waterfalls")) == [
            "Row 0"
        ]
        pairs = with_index(VALUES, pd.MultiIndex.from_product([["a", "b"], [1, 2]]))
        assert "Row b, 1" in words(report(pairs, rows=[("b", 1)]), "waterfalls")

    @pytest.mark.parametrize("index", [[7, 5, 6, 4], list("abba")])
    def test_marginal_values_are_compared_on_their_own_rows(self, report, index):
        ours = with_index(VALUES, index)
        parts = ours[[3, 1]]._parts() | {"info": MARGINAL, "values": [[1, -2], [1, -2]]}
        text = words(report(ours, marginal=kinshap.Explanation(**parts)), "marginal")
        assert "the same 2 rows, a sample of the 4 explained" in text
        assert "another feature in 50% of the rows" in text
        assert "could account for" not in text
        assert "not compared" in words(report(ours[:, 0], marginal=kinshap.Explanation(**parts)))
        unsure = kinshap.Explanation(**parts | {"std_errors": np.ones((2, 2))})
        assert "could account for, it is 0%" in words(report(ours, marginal=unsure))

    def test_clusters_are_named(self, report):
        a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
        data = pd.DataFrame({"a": a, "b": b, "like a": a + 0.1 * noise})
        text = words(report(noisy(50, 3, data=data)), "clusters")
        assert re.search("1 cluster has .*: (a and like a|like a and a) The", text)

    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"dependence": "marginal", "groups": {"it's": ["a", "b"]}, "seed": 3},
            {"dependence": "copula", "method": kinshap.methods.Kernel(n_draws=4), "tolerance": 0.1},
        ],
    )
    def test_the_python_call_repeats_the_run(self, report, options):
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
        names = {"model": lambda rows: rows.a * rows.b + rows.c, "X": X[:2], "background": X}
        first = kinshap.explain(*names.values(), **{"tolerance": 0.05} | options)
        path = report(first)
        call = html.unescape(re.search("<pre>(.*)</pre>", path.read_text("utf-8"), re.S).group(1))
        assert eval(call, {"kinshap": kinshap, **names}) == first
        if selection := first.info.get("selection"):
            text = words(path, "choice")
            assert selection["reason"] in text
            assert all(score["dependence"] in text for score in selection["scores"])


def test_nothing_is_in_the_file_but_what_it_shows(report, tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 14))
    values[:, -1] = 0
    data = pd.DataFrame(values).assign(other="unused secret").set_axis([*"abcdefghijklmno"], axis=1)
    data["n"] = "personal secret"
    selection = {"reason": "It won.", "not_scored": {"gaussian": "secret at /home/someone"}}
    info = INFO | {"selection": selection, "general_path": "secret"}
    explanation = explanation_of(values, data=data, feature_names=[*"abcdefghijklmn"], info=info)
    page = report(explanation, rows=[0]).read_text(encoding="utf-8")
    assert "secret" not in page
    assert packed_texts(page) == {"", "partly missing", "missing"}
    with_data = report(explanation, row_data=True).read_text(encoding="utf-8")
    assert "personal secret" in packed_texts(with_data)
    assert "unused secret" not in packed_texts(with_data)
    assert "This file holds the rows’ own data" in with_data
    assert str(tmp_path) not in page


def test_dots_are_pixels_so_that_no_row_can_be_read_from_them(report):
    page = report(noisy(300, 1), rows=[]).read_text(encoding="utf-8")
    effects = re.search('<section id="effects">.*?</section>', page, re.S).group()
    assert 0 < len(re.findall(r"<use|[ML] [\d.]+ [\d.]+", effects)) < 300


def test_the_file_depends_on_the_explanation_alone(report):
    explanation, before = noisy(1, 3), pyplot.get_fignums()
    first = report(explanation).read_bytes()
    with (
        matplotlib.rc_context({"axes.facecolor": "black", "text.usetex": True}),
        kinshap.plots.style(title="Mine"),
    ):
        assert report(explanation).read_bytes() == first
        assert matplotlib.rcParams["axes.facecolor"] == "black"
    assert pyplot.get_fignums() == before


def test_features_that_do_nothing_and_data_that_never_varies(report):
    data = pd.DataFrame({"same": 1, "empty": np.nan, "ratio": [0, 1, 2, 3, np.nan] * 8})
    text = words(report(explanation_of(np.zeros((40, 3)), data=data), rows=[]))
    assert "every value is 0" in text
    assert "No features here form a cluster" in text


@pytest.mark.usefixtures("undrawn")
def test_wide_tables_many_outputs_and_games(report):
    path = report(noisy(30, 300), rows=[])
    assert "all 300 features" in words(path, "importance")
    assert "for the 30 most important features" in words(path, "clusters")
    text = words(report(explanation_of(np.arange(13, 0, -1).reshape(1, 1, 13))))
    assert "the 12 with the largest values, and leave out class 12." in text
    game = kinshap.shapley_values(lambda members: members.sum(axis=1) ** 2, 3)
    assert "background" not in words(report(game), "scope")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ["0"]}, "no explained row has such an index label"),
        ({"direction": "up"}, "Choose from"),
        ({"marginal": explanation_of(VALUES)}, 'dependence="marginal"'),
        ({"marginal": explanation_of(VALUES[::-1], info=MARGINAL)}, "other predictions"),
        ({"marginal": with_index(VALUES, [0, 1, 2, 9], info=MARGINAL)}, "9.*explanation lacks"),
        ({"marginal": explanation_of(VALUES, info=MARGINAL | {"scale": "margin"})}, "same output="),
    ],
)
def test_bad_input_leaves_the_old_file(report, tmp_path, options, message):
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(ValueError, match=message):
        report(explanation_of(VALUES), **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_limits(report):
    with pytest.raises(ValueError, match="empty"):
        report(noisy(3, 2)[:0])
    with pytest.raises(ValueError, match="at most 50"):
        report(noisy(60, 2), rows=range(51))


def test_notebook_summary():
    names = ["<script>", "$x^2$", *"abcdefgh"]
    values = np.array([[-9, 8, *[1] * 8], [7, 4, *[0] * 8]])
    explanation = explanation_of(values, 0.05, data=pd.DataFrame(values, columns=names))
    summary = explanation._repr_html_()
    assert "<script>" not in summary
    # Two rows of sizes 9 and 7 have a standard error of 1, and Student's t is 12.706.
    assert re.search(r"&lt;script&gt;.*?8\.00 ± 12\.71.*?\$x\^2\$.*?6\.00", summary)
    for phrase in ("conditional (copula)", "probability", "2 more features", "mathjax_ignore"):
        assert phrase in summary
    assert "−9.00" in explanation[0]._repr_html_()
    assert "0 rows" in explanation[:0]._repr_html_()
    assert "3 more outputs" in noisy(4, 2, 7)._repr_html_()
