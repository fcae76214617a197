"""The time of all defaults on taiwan_credit_default, beside `gaussian` on its numeric columns.

Usage: python benchmarks/dependence_time.py DATA_FOLDER [ROWS]

The background is every row that is not explained. Kernels are compiled before the clock starts.
"""

import sys
import time

from dependence_tables import boosted, load

import kinshap


def main(folder, n_rows=1000):
    features, target = load(folder, "taiwan_credit_default")
    cases = {"gaussian": features.select_dtypes("number"), "auto": features}
    print("| Dependence | Columns | Set-up, seconds | In all | Evaluations a row | Ratio |")
    print("|---" * 6 + "|")
    totals = []
    for dependence, table in cases.items():
        model = boosted(table, target)
        rows, background = table[: int(n_rows)], table[int(n_rows) :]
        kinshap.explain(model, rows[:2], background, dependence=dependence)
        start = time.perf_counter()
        explainer = kinshap.Explainer(model, background, dependence=dependence)
        set_up = time.perf_counter() - start
        explanation = explainer(rows)
        totals.append(time.perf_counter() - start)
        chosen = explanation.info["dependence"]
        print(
            f"| {dependence if chosen == dependence else f'auto ({chosen})'} | {table.shape[1]} "
            f"| {set_up:.1f} | {totals[-1]:.1f} | {explanation.n_evaluations.mean():,.0f} "
            f"| {totals[-1] / totals[0]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
