"""A script that uses shap, each step beside its port, and how far their numbers are apart.

    python examples/from_shap.py DATA_FOLDER OUTPUT_FOLDER

It needs shap and XGBoost, and reads `tabular/pima_diabetes.parquet`: the Pima diabetes data of the
NIDDK and Smith et al. (1988), donated by V. Sigillito.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import kinshap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
folders = parser.parse_args()
folders.out.mkdir(parents=True, exist_ok=True)

X = pd.read_parquet(folders.data / "tabular/pima_diabetes.parquet")
y = X.pop("target")
X_train, X_test, y_train, _ = train_test_split(X, y, stratify=y, random_state=0)
model = XGBClassifier(n_estimators=60, max_depth=3, learning_rate=0.1).fit(X_train, y_train)
pairs = {}

# TreeExplainer without data follows the trees' own paths, in log-odds.
explainer = shap.TreeExplainer(model)
shap_values = explainer.shap_values(X_test)
ours = kinshap.explain(model, X_test, dependence="tree_path", output="raw")
j = X.columns.get_loc("glucose")
pairs["shap_values"] = shap_values, ours.values
pairs["shap_values[:, j]"] = shap_values[:, j], ours.values[:, j]
pairs["expected_value"] = explainer.expected_value, ours.base_values[0]

# For summary_plot, waterfall and dependence_plot. shap's own plots take our values too.
ours.plot.beeswarm().figure.savefig(folders.out / "beeswarm.png")
ours.plot.waterfall(row=0).figure.savefig(folders.out / "waterfall.png")
ours.plot.scatter("glucose", color="age").figure.savefig(folders.out / "dependence.png")
plt.figure()
shap.plots.waterfall(ours.to_shap()[0], show=False)
plt.savefig(folders.out / "shap-waterfall.png", bbox_inches="tight")

# With data it asks the marginal question, but of 100 rows unless told otherwise.
marginal = kinshap.explain(model, X_test, X_train, dependence="marginal", output="raw")
whole = shap.maskers.Independent(X_train, max_samples=len(X_train))
for label, data in {"whole background": whole, "background cut to 100": X_train}.items():
    pairs[label] = shap.TreeExplainer(model, data).shap_values(X_test), marginal.values

# KernelExplainer needs a function of arrays. kinshap takes the Pipeline itself.
pipeline = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
pipeline.fit(X_train, y_train)
rows, background = X_test[:10], X_train[:50]
kernel = shap.KernelExplainer(
    lambda array: pipeline.predict_proba(pd.DataFrame(array, columns=X.columns))[:, 1], background
)
theirs = kernel.shap_values(rows, l1_reg=False, silent=True)
exact = kinshap.explain(pipeline, rows, background, dependence="marginal", method="exact")
pairs["KernelExplainer"] = theirs, exact.values

# The defaults ask another question, the conditional one, so these are meant to differ.
pairs["kinshap's defaults"] = theirs, kinshap.explain(pipeline, rows, X_train).values

differences = {name: np.abs(a - b).mean() / np.abs(b).mean() for name, (a, b) in pairs.items()}
print("Mean difference from shap, as a share of the mean value:")
for name, difference in differences.items():
    print(f"  {name:24}{difference:.4%}")
