"""Table 2 and Figures 1 and 2 of Ihalapathirana et al., on support2.

    python benchmarks/stability_paper.py DATA_FOLDER OUTPUT_FOLDER

The paper changes the model and the background together. Here one study refits the model, and a
second resamples the background of a fixed model. Both explain the same real rows, as probabilities.
"""

import argparse
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from measuring import print_header, print_row
from PIL import Image
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import kinshap

FEATURES = ["scoma", "hday", "adlsc", "meanbp", "age"]
FRACTIONS = [0.1, 0.25, 0.5, 0.75, 1.0]
ROWS, SPLITS, REPEATS, SHAP_CUT = 50, 10, 50, 100
OPTIONS = {"dependence": "marginal", "top_k": 1, "n_jobs": 1}
MODELS = {
    "LDA": LinearDiscriminantAnalysis(),
    "XGBoost": XGBClassifier(n_estimators=100, learning_rate=0.05, max_depth=6, n_jobs=1),
    "Network": make_pipeline(
        StandardScaler(), MLPClassifier((35, 25, 25), learning_rate_init=0.003, max_iter=20)
    ),
}


def run_studies(X, y):
    """The study of training sets, and for each model the study of backgrounds."""
    training = kinshap.training_stability(
        MODELS, X, y, fractions=FRACTIONS, cv=SPLITS, max_rows=ROWS, **OPTIONS
    )
    rest = ~pd.RangeIndex(len(X)).isin(training.rows)
    backgrounds = {}
    for name, estimator in MODELS.items():
        model = clone(estimator)
        model.set_params(**{key: 0 for key in model.get_params() if key.endswith("random_state")})
        design = {"sizes": [SHAP_CUT, *FRACTIONS], "repeats": REPEATS, "y": y[rest]}
        backgrounds[name] = kinshap.stability(
            model.fit(X[rest], y[rest]), X[~rest], X[rest], **design, **OPTIONS
        )
    return training, backgrounds


def print_table(frame, size, columns):
    """A line for each balance, model and figure, and a column for each size."""
    print_header("Balance", "Model", "Figure", *(f"{each:,}" for each in frame[size].unique()))
    for balance, models in frame.groupby("balance", sort=False):
        for name, lines in models.groupby("estimator", sort=False):
            for column, form in columns.items():
                print_row(balance, name, column, *map(form.format, lines[column]))


def print_tables(summary, features, clusters):
    keys = ["estimator", "size", "balance"]
    totals = features.groupby(keys, sort=False)["importance"].sum().reset_index()
    forms = {"relative_spread": "{:.1%}", "relative_spread_upper": "{:.1%}", "precision": "{:.2%}"}
    forms |= {"kendall_tau": "{:.2f}", "top_k_overlap": "{:.0%}", "importance": "{:.3f}"}
    summary = summary.merge(totals)
    for column, form in forms.items():
        if column in summary:
            print_table(summary, "size", {column: form})
    print_header("Model", "Balance", "Cluster score")
    for line in clusters.itertuples():
        print_row(line.estimator, line.balance, f"{line.cluster_score:.2f}")


def draw_grid(panels, kind, path):
    """The models side by side, with a line of panels for each balance."""
    figure = Figure(figsize=(17, 9), layout="constrained")
    grid = figure.subplots(2, 3, sharex=kind == "importance")
    for ax, (name, study, which) in zip(grid.T.flat, panels, strict=True):
        getattr(study.plot, kind)(ax=ax, title=name, **which)
        if ax is not grid[0, -1]:
            ax.get_legend().remove()
    figure.savefig(path, dpi=72)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path)


def write_results(training, backgrounds, out):
    def stacked(frame):
        parts = [getattr(s, frame)().assign(estimator=name) for name, s in backgrounds.items()]
        return pd.concat(parts, ignore_index=True)

    with (out / "tables.md").open("w", encoding="utf-8") as file, redirect_stdout(file):
        print("# Table 2: scores by training rows")
        print_table(training.summary(), "size", dict.fromkeys(training.score_names, "{:.3f}"))
        print("\n# Refitted models", *training.findings(), *training.findings("auc"), sep="\n\n")
        print_tables(training.summary(), training.to_frame(), training.cluster_scores())
        print("\n# Resampled backgrounds")
        for name, study in backgrounds.items():
            print(f"\n{name}:", *study.findings())
        print_tables(*map(stacked, ("summary", "to_frame", "cluster_scores")))
    training.to_frame().to_csv(out / "training.csv", index=False)
    stacked("to_frame").to_csv(out / "background.csv", index=False)
    panels = {
        "training": [
            (name, training, {"estimator": name, "balance": balance})
            for name in MODELS
            for balance in ("none", "smote")
        ],
        "background": [
            (name, study, {"balance": balance})
            for name, study in backgrounds.items()
            for balance in ("none", "balanced")
        ],
    }
    for varied, own in panels.items():
        for kind in ("importance", "embedding"):
            draw_grid(own, kind, out / f"stability-{varied}-{kind}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with tabular/*.parquet")
    parser.add_argument("out", type=Path, help="the folder for the tables and pictures")
    arguments = parser.parse_args()
    table = pd.read_parquet(arguments.data / "tabular/support2.parquet")
    table = table.dropna(subset=FEATURES).reset_index(drop=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    # The network trains for a fixed number of epochs.
    warnings.simplefilter("ignore", ConvergenceWarning)
    write_results(*run_studies(table[FEATURES].astype(float), table["target"]), arguments.out)
    print(f"Wrote {arguments.out} in {time.process_time():.0f} CPU seconds.")


if __name__ == "__main__":
    main()
