"""How often 95% intervals hold the values of a much longer run, under every dependence.

Usage: python benchmarks/dependence_coverage.py DATA_FOLDER [SEEDS]

The long run has two fifths of the tolerance, and its own error is counted in the interval.
Both runs play the game of one fit, so only the error of the computation counts.
"""

import sys

import numpy as np
from dependence_tables import boosted, load

import kinshap
from kinshap.dependence import DEPENDENCES, NotApplicable

TABLES = ["magic_telescope", "hmeq"]
ROWS, BACKGROUND_ROWS = 10, 3000


def coverage(model, rows, background, name, n_seeds):
    def run(**options):
        return kinshap.explain(model, rows, background, dependence=name, **options)

    reference = run(tolerance=0.002, seed=n_seeds)
    covered = []
    for seed in range(n_seeds):
        found = run(tolerance=0.005, seed=seed)
        reach = 1.96 * np.hypot(found.sampling_errors, reference.sampling_errors)
        covered.append((np.abs(found.values - reference.values) <= reach + 1e-9).mean())
    return f"{np.mean(covered):.1%} ± {np.std(covered, ddof=1) / n_seeds**0.5:.1%}"


def main(folder, n_seeds=12):
    print(f"| Table | {' | '.join(DEPENDENCES)} |")
    print("|---" * (len(DEPENDENCES) + 1) + "|")
    for table in TABLES:
        features, target = load(folder, table)
        model = boosted(features, target)
        rows, background = features[-ROWS:], features[:BACKGROUND_ROWS]
        cells = []
        for name in DEPENDENCES:
            try:
                cells.append(coverage(model, rows, background, name, int(n_seeds)))
            except NotApplicable:
                cells.append("–")
        print(f"| {table} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
