"""The report as a reader meets it, in headless Chromium."""

import re
import uuid

import numpy as np
import pandas as pd
import pytest
from made_explanations import INFO, explanation_of, noisy

from kinshap.report import write_report

NAMES = [
    "<script>alert(1)</script>",
    "$x^2$ \"q\" 'r' &amp;",
    "</svg><img src=x onerror=a>",
    "{{ 7*7 }} <!-- 年齢",
]


def table(page):
    return page.locator("#row-table tbody tr").evaluate_all(
        "lines => lines.map(line => [...line.cells].map(cell => cell.textContent))"
    )


def labels(page):
    return [line[0] for line in table(page)]


def sort_by(page, heading):
    page.locator("#row-table").get_by_role("button", name=heading).click()


def as_float(text):
    return float(text.replace("−", "-").replace(",", ""))


def indexed(index, features=4):
    numbers = np.random.default_rng(3).normal(size=(len(index), features))
    return pd.DataFrame(numbers, index, [f"x{k}" for k in range(features)])


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    data = indexed([f"{NAMES[k % 4]}{k}" for k in range(40)]).set_axis(NAMES, axis=1)
    data[NAMES[1]] = np.resize(["</script>", "<b>$\\bad{$"], 40)
    members = {"data": data.rename_axis("<i>id"), "output_names": ["<u>bad"]}
    path = tmp_path_factory.mktemp("hostile") / "report.html"
    marginal = noisy(40, 4, **members, info=INFO | {"question": "marginal"})
    texts = {"title": NAMES[0], "notes": NAMES, "command": NAMES[2]}
    write_report(noisy(40, 4, **members), path, marginal=marginal, rows=data.index[:1], **texts)
    return path


@pytest.mark.parametrize("scripts", [True, False])
def test_users_text_stays_text(visit, hostile, scripts):
    page = visit(hostile, scripts)
    assert page.title() == page.inner_text("h1") == NAMES[0]
    assert page.locator("header .callout p").all_inner_texts() == NAMES
    assert page.inner_text("pre") == NAMES[2]
    assert page.locator("script").count() == 2
    assert page.locator("img, b, i, u").count() == 0
    assert labels(page)[:4] == [f"{name}{k}" for k, name in enumerate(NAMES)]
    assert {cell.split(" ", 1)[1].rstrip("?") for _, _, cell, *_ in table(page)} == set(NAMES)
    for section in ("importance", "effects", "clusters", "marginal"):
        assert set(NAMES) <= set(page.locator(f"#{section} svg text").all_text_contents())
    assert {"</script>", "<b>$\\bad{$"} <= set(page.locator("svg text").all_text_contents())


def test_figures_are_whole_on_screen_and_on_paper(visit, hostile):
    html = hostile.read_text(encoding="utf-8")
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', html)) <= set(ids)
    page = visit(hostile)
    for media, width in (("screen", 380), ("print", 670)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        boxes = [plot.bounding_box() for plot in page.locator("svg.plot").all()]
        assert len(boxes) == 10
        assert all(box["width"] > 250 and box["height"] > 100 for box in boxes)
    assert not page.is_visible("#row-search")


@pytest.mark.usefixtures("undrawn")
def test_paging_shows_every_reason_and_marks_the_uncertain(visit, report):
    values = np.random.default_rng(0).normal(size=(60, 5))
    converged = np.arange(60) != 31
    explanation = explanation_of(values, 0.05, converged=converged)
    page = visit(report(explanation))
    assert page.is_disabled("#row-previous")
    lines = table(page)
    for _ in range(2):
        page.click("#row-next")
        lines += table(page)
    assert page.is_disabled("#row-next")
    assert page.inner_text("#row-status") == "Lines 51 to 60 of 60."
    assert [line[0] for line in lines] == [f"{k}{'!' * (k == 31)}" for k in range(60)]
    assert [as_float(line[1]) for line in lines] == pytest.approx(explanation.predictions, abs=5e-3)
    reasons = explanation.reasons(3)
    assert 0 < reasons["certain"].mean() < 1
    expected = [
        f"{r.value:+.2f} {r.feature}{'' if r.certain else '?'}" for r in reasons.itertuples()
    ]
    assert [cell.replace("−", "-") for line in lines for cell in line[2:]] == expected
    page.click("#row-previous")
    assert labels(page)[0] == "25"


@pytest.mark.usefixtures("undrawn")
def test_search_and_sort(visit, report):
    explanation = noisy(130, 6, data=indexed(np.arange(120, -10, -1), 6))
    page, index, predictions = (
        visit(report(explanation)),
        explanation.index,
        explanation.predictions,
    )
    page.fill("#row-search", "12")
    assert labels(page) == ["12", "120", "112"]
    page.fill("#row-search", " X4 ")
    count = (explanation.reasons(3)["feature"] == "x4").sum()
    assert f"of {count} that match" in page.inner_text("#row-status")
    page.fill("#row-search", "<nobody>")
    assert not table(page)
    assert page.inner_text("#row-status") == "No line matches “<nobody>”."
    page.fill("#row-search", "")
    sort_by(page, "Row")
    assert labels(page) == [str(k) for k in range(-9, 16)]
    sort_by(page, "Prediction")
    shown = [as_float(line[1]) for line in table(page)]
    assert shown == pytest.approx(np.sort(predictions)[:25], abs=5e-3)
    sort_by(page, "Prediction")
    assert labels(page)[0] == str(index[predictions.argmax()])
    sort_by(page, "Reason 1")
    assert labels(page)[0] == str(explanation.reasons(1).sort_values("value")["row"].iloc[0])


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("size", [1e-14, 1e-3, 1e5, 1e20])
def test_the_script_and_the_plain_page_agree_at_any_size(visit, report, size):
    values = size * np.random.default_rng(0).normal(size=(8, 3, 2))
    values[:, 2] = 0
    sums = {"base_values": np.zeros((8, 2)), "predictions": values.sum(axis=1)}
    path = report(explanation_of(values, data=indexed(["", *"bcdefgé"], 3), **sums))
    lines = table(visit(path))
    assert lines == table(visit(path, scripts=False))
    assert [line[1] for line in lines] == ["class 0", "class 1"] * 8
    shown = [as_float(line[2]) for line in lines]
    assert shown == pytest.approx(values.sum(axis=1).ravel(), abs=size / 100)
    assert {line[-1] for line in lines} == {""}


@pytest.mark.usefixtures("undrawn")
def test_classes_are_listed_for_the_leading_one(visit, report):
    values = np.array([[[0.3, -0.2, -0.1], [0.1, -0.1, 0]], [[0, -0.1, 0.1], [-0.2, -0.1, 0.3]]])
    base = np.full((2, 3), 1 / 3)
    explanation = explanation_of(values, base_values=base, predictions=base + values.sum(axis=1))
    assert table(visit(report(explanation))) == [
        ["0", "class 0", "0.733", "+0.300 x0", "+0.100 x1"],
        ["1", "class 2", "0.733", "+0.300 x1", "+0.100 x0"],
    ]


def test_100_000_rows_with_long_ids_all_fit_in_5_mb(visit, report):
    rng = np.random.default_rng(0)
    ids = [f"application-{uuid.UUID(bytes=rng.bytes(16))}" for _ in range(100_000)]
    explanation = noisy(100_000, 12, data=indexed(ids, 12))
    path = report(explanation)
    assert path.stat().st_size < 5_000_000
    page = visit(path)
    assert page.inner_text("#row-status") == "Lines 1 to 25 of 100,000."
    page.fill("#row-search", ids[-1])
    ((label, prediction, *_),) = table(page)
    assert label == ids[-1]
    assert as_float(prediction) == pytest.approx(explanation.predictions[-1], abs=5e-3)


@pytest.mark.usefixtures("undrawn")
def test_rows_that_cannot_fit_are_left_out_openly(visit, report):
    rng = np.random.default_rng(0)
    path = report(noisy(40_000, 2, data=indexed([rng.bytes(100).hex() for _ in range(40_000)], 2)))
    assert 4_500_000 < path.stat().st_size < 5_000_000
    page = visit(path)
    kept = re.search("only the first (.*) of the 40,000 rows", page.inner_text("#rows")).group(1)
    assert page.inner_text("#row-status") == f"Lines 1 to 25 of {kept}."
