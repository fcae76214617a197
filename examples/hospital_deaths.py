"""A model of death in hospital: what predicts it, and whether another sample would say the same.

    python examples/hospital_deaths.py DATA_FOLDER OUTPUT_FOLDER

It reads `tabular/support2.parquet`: the SUPPORT study of Knaus, Harrell, Lynn et al. (1995).
Data obtained from http://hbiostat.org/data courtesy of the Vanderbilt University Department of
Biostatistics.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kinshap
from kinshap.report.stability import write_stability_report

NUMBERS = ["age", "scoma", "hday", "adlsc", "meanbp", "hrt", "pafi", "bili", "crea"]
LABELS = ["dzgroup", "ca"]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
folders = parser.parse_args()
folders.out.mkdir(parents=True, exist_ok=True)

patients = pd.read_parquet(folders.data / "tabular/support2.parquet")
X, died = patients[NUMBERS + LABELS], patients["target"]
X_train, X_test, y_train, y_test = train_test_split(X, died, stratify=died, random_state=0)
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
    (OneHotEncoder(handle_unknown="ignore"), LABELS),
)
model = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(X_train, y_train)
print(f"AUC {roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]):.3f}\n")

# By default the question is conditional: what did knowing each finding tell about the risk?
explanation = kinshap.explain(model, X_test[:100], X_train)
print(explanation, end="\n\n")
explanation.plot.beeswarm().figure.savefig(folders.out / "predictors.png")

# The same model and patients, compared with other samples of the population.
chosen = explanation.info["dependence"]
backgrounds = kinshap.stability(
    model, X_test[:20], X_train, dependence=chosen, sizes=[0.05, 0.25, 1.0], repeats=8
)
print(backgrounds, end="\n\n")
backgrounds.plot.spread().figure.savefig(folders.out / "backgrounds.png")

# The model refitted on other samples, with and without SMOTE. These values have a closed form.
refits = kinshap.training_stability(
    model, X, died, fractions=[0.1, 0.25, 1.0], cv=5, dependence="marginal", output="raw"
)
print(refits)
refits.plot.ranks().figure.savefig(folders.out / "ranks.png")
write_stability_report(refits, folders.out / "refits.html")
