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
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kinshap
from kinshap.dependence import Causal
from kinshap.report.stability import write_stability_report

NUMBERS = ["age", "scoma", "hday", "adlsc", "meanbp", "hrt", "pafi", "bili", "crea"]
LABELS = ["dzgroup", "ca"]
# Age comes before the diseases, and those come before the findings in hospital, the last tier.
ORDER = [["age"], ["dzgroup", "ca", "adlsc"]]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
folders = parser.parse_args()
folders.out.mkdir(parents=True, exist_ok=True)

patients = pd.read_parquet(folders.data / "tabular/support2.parquet")
X, died = patients[NUMBERS + LABELS], patients["target"]
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
    (OneHotEncoder(handle_unknown="ignore"), LABELS),
)
model = make_pipeline(columns, LogisticRegression(max_iter=1000))

# What does the model do with each finding? That is the marginal question. Every patient is
# explained by a model that never saw them, and the intervals count the sampling of the patients.
USED = {"dependence": "marginal", "output": "raw"}
out_of_fold = kinshap.cross_explain(model, X, died, cv=5, **USED)
print(out_of_fold.importance(), end="\n\n")
out_of_fold.plot.bar().figure.savefig(folders.out / "importance.png")
out_of_fold.plot.beeswarm().figure.savefig(folders.out / "predictors.png")

# How much does knowing each finding improve the predictions for new patients? That is the
# conditional question, the default, asked of the loss.
X_train, X_test, y_train, y_test = train_test_split(X, died, stratify=died, random_state=0)
model.fit(X_train, y_train)
loss = kinshap.loss_importance(model, X_test, y_test, X_train, loss="log_loss")
print(loss, end="\n\n")
loss.plot.bar().figure.savefig(folders.out / "loss.png")

# In a causal order, a disease also gets the credit for the findings that it brings about.
causal = kinshap.explain(model, X_test[:100], X_train, dependence=Causal(ORDER, confounded=True))
direct = kinshap.explain(model, X_test[:100], X_train, dependence="marginal")
print(causal, end="\n\n")
causal.plot.beside(direct).figure.savefig(folders.out / "causal.png")

# The log-odds are additive, but on the scale of risk the findings amplify each other.
pairs = kinshap.interactions(model, X_test[:100], X_train, dependence="marginal")
print(pairs.top_pairs(3), end="\n\n")

# Would another sample say the same? First as the background, and then as the training data.
backgrounds = kinshap.stability(model, X_test[:100], X_train, sizes=[0.05, 0.25, 1.0], **USED)
print(backgrounds, end="\n\n")
refits = kinshap.training_stability(model, X, died, fractions=[0.1, 1.0], cv=5, **USED)
print(refits)
write_stability_report(refits, folders.out / "refits.html")
