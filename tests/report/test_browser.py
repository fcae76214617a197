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


def details(page, chart="dialog"):
    return page.locator(f"{chart} .bars tbody tr").evaluate_all(
        "lines => lines.map(line => [line.cells[0].textContent, line.cells[2].textContent])"
    )


def open_line(page, line):
    page.locator("#row-table tbody tr").nth(line).locator("td").last.click()


def labels(page):
    return [line[0] for line in table(page)]


def sort_by(page, heading):
    page.locator("#row-table thead").get_by_role("button", name=heading).click()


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
    texts |= {"population": NAMES[0], "outcome": NAMES[2], "row_data": True}
    ours = noisy(40, 4, **members)
    compared = {"marginal": marginal, "comparison": ours.compare_groups(NAMES[1])}
    write_report(ours, path, rows=data.index[:1], **compared, **texts)
    return path


@pytest.mark.parametrize("scripts", [True, False])
def test_users_text_stays_text(visit, hostile, scripts):
    page = visit(hostile, scripts)
    assert page.title() == page.inner_text("h1") == NAMES[0]
    assert page.locator("header .callout:not(.caution) p").all_inner_texts() == NAMES
    assert page.inner_text("pre") == NAMES[2]
    assert page.locator("script").count() == 2
    assert page.locator("img, b, i, u").count() == 0
    assert labels(page)[:4] == [f"{name}{k}" for k, name in enumerate(NAMES)]
    assert {cell.split(" ", 3)[3].rstrip("?") for _, _, cell, *_ in table(page)} == set(NAMES)
    assert {name for name, _ in details(page, "#importance")} == set(NAMES)
    if scripts:
        open_line(page, 0)
        assert page.inner_text("#details-title") == f"Row {NAMES[0]}0"
        assert f"{NAMES[1]} </script>" in dict(details(page))
        assert page.locator("img, b, i, u").count() == 0
    for section in ("effects", "clusters", "marginal"):
        assert set(NAMES) <= set(page.locator(f"#{section} svg text").all_text_contents())
    assert {"</script>", "<b>$\\bad{$"} <= set(page.locator("svg text").all_text_contents())


def test_figures_are_whole_on_screen_and_on_paper(visit, hostile):
    html = hostile.read_text(encoding="utf-8")
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', html)) <= set(ids)
    page = visit(hostile)
    for media, width in (("screen", 390), ("print", 670)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        sizes = page.locator("svg.plot:visible text").evaluate_all(
            "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * Math.hypot("
            "t.getScreenCTM().a, t.getScreenCTM().b))"
        )
        assert len(sizes) > 100
        assert min(sizes) > (8 if media == "screen" else 6.5)
        fits = [box.evaluate(FITS) for box in page.locator("figure .scroll").all()]
        assert fits.count(False) == (media == "screen")
    assert not page.is_visible("#row-search")


FITS = "frame => frame.scrollWidth <= frame.clientWidth + 1"
LONG = "a_feature_whose_name_goes_on_" * 5
FIDELITY = {"cosine": 0.9, "spearman": 0.8, "r2": 0.7, "n_rows": 50}
KINDS = {
    "exact": {},
    "binary": {"errors": 0.03},
    "unconverged": {"errors": 0.3, "converged": np.zeros(30, bool)},
    "learned": {"errors": 0.1, "info": INFO | {"method": "learned", "fidelity": FIDELITY}},
    "multiclass": {"errors": 0.03, "base_values": np.full((30, 7), 1 / 7)},
}


def result_of(kind):
    members = dict(KINDS[kind])
    values = np.random.default_rng(0).normal(size=(30, 15, 7)) / 200
    values -= values.mean(axis=2, keepdims=True)
    if kind == "multiclass":
        members |= {"predictions": 1 / 7 + values.sum(axis=1), "errors": 0.001}
    data = indexed([f"{LONG}{k}" for k in range(30)], 15).rename(columns={"x3": LONG})
    data.iloc[::2, 1] = np.nan
    return explanation_of(
        values if kind == "multiclass" else 200 * values[..., 0], data=data, **members
    )


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("kind", KINDS)
def test_any_row_opens_whole_on_a_phone_and_on_paper(visit, report, kind):
    result = result_of(kind)
    page = visit(report(result), width=390)
    sort_by(page, "Prediction")
    open_line(page, 1)
    scores = result.predictions.reshape(30, -1)
    position = np.argsort(scores.max(axis=1))[1]
    row = (
        result[position, :, scores[position].argmax()] if kind == "multiclass" else result[position]
    )
    assert page.inner_text("#details-title") == f"Row {LONG}{position}"
    (_, base), *steps, (_, prediction) = details(page)
    close = {"abs": 0.005 * np.abs(result.values).max()}
    ends = [*row.base_values, *row.predictions]
    assert [as_float(base), as_float(prediction)] == pytest.approx(ends, **close)
    found = {name: [*map(as_float, text.split(" ± ")), 0][:2] for name, text in steps}
    missing = row.data.iloc[0].isna()
    assert len(found) == 15
    for name, value, error in zip(row.feature_names, row.values[0], row.std_errors[0], strict=True):
        shown = found[name + " missing" * bool(missing[name])]
        assert shown == pytest.approx([value, 1.96 * error], **close)
    assert page.is_visible("#details-caution") == (kind == "unconverged")
    assert ("learned" in page.inner_text("dialog")) == (kind == "learned")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    ends = page.locator(".bars tr > *, #row-table tr > *").evaluate_all(
        "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    )
    assert max(ends) <= 390
    page.emulate_media(media="print")
    assert page.is_visible("dialog .bars") and not page.is_visible("main")


@pytest.mark.usefixtures("undrawn")
def test_details_and_printed_waterfalls_agree_and_show_a_remainder(visit, report):
    page = visit(report(result_of("binary")[:, :13], rows=[f"{LONG}0"], row_data=True))
    open_line(page, 0)
    names = [[name for name, _ in details(page, chart)] for chart in ("dialog", "#waterfalls")]
    assert sorted(names[0]) == sorted(names[1])
    assert {"x0 2.0409", "x1 missing", "2 features left out"} < set(names[0])
    ends = [
        page.locator(f"{chart} .track").evaluate_all(
            "all => all.map(track => parseFloat(track.style.getPropertyValue('--end')))"
        )
        for chart in ("dialog", "#waterfalls")
    ]
    assert ends[0] == pytest.approx(ends[1], abs=1)
    assert ends[1][-1] == ends[1][-2]


@pytest.mark.usefixtures("undrawn")
def test_the_keyboard_opens_steps_and_returns(visit, report):
    page = visit(report(noisy(30, 3)))
    page.locator("#row-table tbody button").nth(23).focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#details-title") == "Row 24"
    for key in ("Shift+Tab", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#details-title") == "Row 25"
    page.keyboard.press("Escape")
    assert page.locator("#row-table :focus").inner_text() == "25"
    assert not page.is_visible("dialog")


@pytest.mark.usefixtures("undrawn")
def test_filters_by_class_and_direction(visit, report):
    result = result_of("multiclass")
    page, leading = visit(report(result, direction="lowers")), result.predictions.argmax(axis=1)
    cue = "frame => getComputedStyle(frame, '::before').content.includes('Scroll sideways')"
    assert not page.locator("#importance .scroll").evaluate(cue)
    page.set_viewport_size({"width": 390, "height": 900})
    page.wait_for_function(cue, arg=page.query_selector("#importance .scroll"))
    assert page.locator("#importance .wide thead th").count() == 1 + 7
    page.select_option("#row-output", "6")
    rows = result[leading == 6, :, 6]
    assert labels(page) == list(rows.index)
    for direction in ("lowers", "raises", "both"):
        if direction != "lowers":
            page.select_option("#row-direction", direction)
        shown = page.locator(".what > :first-child").all_inner_texts()
        assert shown == list(rows.reasons(3, direction=direction)["feature"])
    open_line(page, 0)
    page.select_option("#details-output", "class 2")
    expected = result.predictions[leading == 6][0, 2]
    assert as_float(details(page)[-1][1]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("undrawn")
def test_a_printout_has_all_rows_that_match(visit, report):
    page = visit(report(noisy(1200, 2)))
    page.evaluate(
        """() => {
          window.printed = [];
          addEventListener("beforeprint", () => printed.push(
            [document.querySelectorAll("#row-table tbody tr").length, document.body.className]));
          window.print = () => ["beforeprint", "afterprint"].map(e => dispatchEvent(new Event(e)));
        }"""
    )
    page.click("#row-print")
    page.fill("#row-search", "11")
    page.pdf()
    count = sum("11" in str(k) for k in range(1200))
    assert page.evaluate("printed") == [[1200, "rows-alone"], [count, ""]]
    assert len(table(page)) == 25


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
        f"{r.value:+.2f} ± 0.10 {r.feature}{'' if r.certain else '?'}" for r in reasons.itertuples()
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
    page.fill("#row-search", "1")
    assert labels(page)[:2] == ["1", "-8"]
    page.fill("#row-search", "")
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
    page.fill("#row-search", ids[50_000 + np.abs(explanation.predictions[50_000:]).argmin()])
    open_line(page, 0)
    assert page.is_visible("#details-absent")
    page.keyboard.press("Escape")
    page.fill("#row-search", "")
    for extremes in np.sort(explanation.predictions)[[[0, 1], [-1, -2]]]:
        sort_by(page, "Prediction")
        open_line(page, 1)
        assert as_float(details(page)[-1][1]) == pytest.approx(extremes[1], abs=5e-3)
        page.keyboard.press("Escape")


@pytest.mark.usefixtures("undrawn")
def test_rows_that_cannot_fit_are_left_out_openly(visit, report):
    rng = np.random.default_rng(0)
    path = report(noisy(40_000, 2, data=indexed([rng.bytes(100).hex() for _ in range(40_000)], 2)))
    assert 4_500_000 < path.stat().st_size < 5_000_000
    page = visit(path)
    kept = re.search("only the first (.*) of the 40,000 rows", page.inner_text("#rows")).group(1)
    assert page.inner_text("#row-status") == f"Lines 1 to 25 of {kept}."
