"""Reproduce Aasland (2022), "Shapley Values for dependent features using Divisive Clustering".

python benchmarks/thesis DATA OUT [--page docs/thesis.md] [--quick]
"""

import argparse
import re
import shutil
from pathlib import Path

import experiments
import figures
import pairing
import parts
import sharing
import tables
from joblib import Parallel, delayed
from measuring import markdown
from threadpoolctl import threadpool_limits

LINEAR = {1: 0.0, 2: 0.1, 3: 0.3}
FOREST = {5: 0.0, 6: 0.2}


def reproduce(data: Path, out: Path, sizes: experiments.Sizes) -> dict[str, str]:
    """Draws the figures, and returns the tables by name."""
    work = [
        (parts.distributions, data, sizes),
        *((parts.linear, table, between, sizes, out) for table, between in LINEAR.items()),
        *((parts.forest, table, between, sizes) for table, between in FOREST.items()),
        (parts.credit, data, sizes),
    ]
    done = Parallel(n_jobs=2, verbose=11)(delayed(parts.run)(*each) for each in work)
    compared = [part for part in done if part.title]
    results = {part.title: part.results for part in compared}
    linear = [part.results for part in compared if part.published in LINEAR]
    figures.errors_against_time(results, out / "thesis_errors.png")
    return {name: table for part in done for name, table in part.tables.items()} | {
        "table_4": tables.run_times(linear, parts.exact_seconds(sizes)),
        "pairing": markdown(pairing.HEADER, [part.pairing for part in compared if part.published]),
        "sharing": sharing.table({part.title: part.sharing for part in compared}),
        "summary": tables.summary(results, {part.title: part.published for part in compared}),
        "truth": markdown(
            ["Experiment", "Rows", "Mean standard error of the truth"],
            [part.truth for part in compared],
        ),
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
    sizes = experiments.QUICK if arguments.quick else experiments.Sizes()
    with threadpool_limits(1):
        written = reproduce(arguments.data, arguments.out, sizes)
    for name, table in written.items():
        (arguments.out / f"{name}.md").write_text(table, encoding="utf-8")
    if arguments.page:
        update_page(arguments.page, written, arguments.out)
    print(written["summary"])


if __name__ == "__main__":
    main()
