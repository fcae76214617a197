"""Reproduce Aasland (2022), "Shapley Values for dependent features using Divisive Clustering".

python benchmarks/thesis DATA OUT [--page docs/thesis.md] [--quick]
"""

import argparse
import re
import shutil
import time
import warnings
from pathlib import Path

import experiments
import figures
import numpy as np
import sharing
import tables
import wrong_distribution
from measuring import markdown, measure_all, number, thesis_kernel, thesis_methods
from threadpoolctl import threadpool_limits

import kinshap

LINEAR = {1: 0.0, 2: 0.1, 3: 0.3}
FOREST = {5: 0.0, 6: 0.2}
CREDIT = "Credit"


def exact_seconds(sizes: experiments.Sizes) -> float:
    """CPU time a row of the closed form for the thesis's 100 rows, its one matrix included."""
    model, background, _ = experiments.linear_case(0.1, sizes, seed=0)
    explainer = kinshap.Explainer(model, background, dependence="gaussian", n_jobs=1)
    start = time.process_time()
    explainer(background[:100])
    return (time.process_time() - start) / 100


def reproduce(data: Path, out: Path, sizes: experiments.Sizes) -> dict[str, str]:
    """Draws the figures, and returns the tables by name."""
    model, background, rows = experiments.credit_case(data, sizes)
    written, results, numbers, ways, noise = {}, {}, {}, {}, []

    def run(title: str, batches: list, methods: dict) -> None:
        print(f"{title} ({time.process_time():.0f} CPU seconds so far)", flush=True)
        results[title] = measure_all(batches, methods)
        ways[title] = sharing.relative_errors(batches)
        errors = np.mean([batch.truth.std_errors for batch in batches])
        noise.append([title, str(sum(len(batch.rows) for batch in batches)), number(errors)])

    for table, between in (LINEAR | FOREST).items():
        if table in LINEAR:
            title, batches = f"Linear, {between:g}", experiments.linear(between, sizes)
            run(title, batches, thesis_methods([50, 100, 150, 200], [3, 6]))
        else:
            title = f"Forest, {between:g}"
            run(title, experiments.forest(between, sizes), thesis_methods([50, 100], [3]))
        if table == 1:
            figures.run_times(batches[: sizes.reruns], out / "thesis_run_times.png")
        numbers[title], written[f"table_{table}"] = table, tables.errors(results[title], table)
    written["table_4"] = tables.run_times(list(results.values())[:3], exact_seconds(sizes))

    tolerance = 2 * sizes.truth_tolerance
    batches = experiments.gaussian_batches(model, background, rows, sizes.credit[1], tolerance)
    methods = thesis_methods([50, 100], [4])
    run(
        CREDIT, batches, methods | {"KernelSHAP, 1,000 × 100": {"method": thesis_kernel(1000, 100)}}
    )
    written["credit_ranks"] = tables.ranks(results[CREDIT])
    offset = wrong_distribution.gaussian_offset(model, background)
    excesses = [results[CREDIT][f"Unscaled, {k}Gaussian, 4"].gaps.mean() for k in ("", "cluster ")]
    written["credit_offset"] = markdown(
        ["Gaussian's offset", "Unscaled excess, Gaussian", "Unscaled excess, cluster Gaussian"],
        [list(map(number, (offset, *excesses)))],
    )
    print(f"Wrong distributions ({time.process_time():.0f} CPU seconds so far)", flush=True)
    written["credit_dependence"] = wrong_distribution.table(model, background, rows)
    written["skewed_dependence"] = wrong_distribution.skewed_table(sizes)

    figures.errors_against_time(results, out / "thesis_errors.png")
    return written | {
        "sharing": sharing.table(ways),
        "summary": tables.summary(results, numbers),
        "truth": markdown(["Experiment", "Rows", "Mean standard error of the truth"], noise),
    }


def update_page(page: Path, written: dict[str, str], out: Path) -> None:
    """Replace the table under each <!-- name --> line, and the pictures."""
    text = re.sub(
        r"(<!-- (\w+) -->\n)(?:\|.*\n)*",
        lambda found: found[1] + written[found[2]],
        page.read_text(encoding="utf-8"),
    )
    page.write_text(text, encoding="utf-8")
    (page.parent / "images").mkdir(exist_ok=True)
    for picture in out.glob("thesis_*.png"):
        shutil.copy(picture, page.parent / "images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="has tabular/taiwan_credit_default.parquet")
    parser.add_argument("out", type=Path, help="gets the tables and figures")
    parser.add_argument("--page", type=Path, help="a page whose tables and figures to update")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    # Equal time is reached by running out of evaluations.
    warnings.simplefilter("ignore", kinshap.ConvergenceWarning)
    sizes = experiments.QUICK if arguments.quick else experiments.Sizes()
    with threadpool_limits(1):
        written = reproduce(arguments.data, arguments.out, sizes)
    for name, table in written.items():
        (arguments.out / f"{name}.md").write_text(table, encoding="utf-8")
    if arguments.page:
        update_page(arguments.page, written, arguments.out)
    print(f"{written['summary']}\n{time.process_time():.0f} CPU seconds in all")


if __name__ == "__main__":
    main()
