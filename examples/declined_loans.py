"""Reasons for declined home-equity loans, and a search for proxies of a withheld column.

    python examples/declined_loans.py DATA_FOLDER OUTPUT_FOLDER

It reads `tabular/hmeq.parquet`: HMEQ, from SAS Institute and Baesens, Rösch and Scheule (2016).
That table has no protected attribute, so the applicant's occupation stands in for one.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import kinshap

WITHHELD, CUT_OFF = "JOB", 0.3

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
folders = parser.parse_args()
folders.out.mkdir(parents=True, exist_ok=True)

loans = pd.read_parquet(folders.data / "tabular/hmeq.parquet").astype({"REASON": "category"})
went_bad = loans.pop("target")
book, applicants, y_book, y_applicants = train_test_split(
    loans, went_bad, stratify=went_bad, random_state=0
)
model = HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=0)
model.fit(book.drop(columns=WITHHELD), y_book)
risk = model.predict_proba(applicants.drop(columns=WITHHELD))[:, 1]
declined = applicants[risk > CUT_OFF]
print(f"AUC {roc_auc_score(y_applicants, risk):.3f}; {len(declined)} of {len(risk)} declined\n")

# A reason has to be something that the model used, which is the marginal question.
# In log-odds a boosted model's values are exact.
why = kinshap.explain(model, declined, book, dependence="marginal", output="raw")
reasons = why.reasons(4, direction="raises")
print(reasons.head(8).to_string(index=False), end="\n\n")
# On HMEQ the commonest first reason is a missing debt-to-income ratio, and not a high one.
first = reasons[reasons["rank"] == 1].assign(missing=lambda rows: rows["data"].isna())
print(first.value_counts(["feature", "missing"]).head(), end="\n\n")
reasons.to_csv(folders.out / "reasons.csv", index=False)
why.plot.waterfall(row=0).figure.savefig(folders.out / "declined.png")

# The model never reads the occupation, but may still know it through other columns. A shuffled
# copy shows how much credit a column that tells nothing gets by chance.
rng = np.random.default_rng(0)
book, sample = (
    rows.assign(shuffled=rng.permutation(rows[WITHHELD])) for rows in (book, applicants[:200])
)
told = kinshap.explain(model, sample, book, extra_features=[WITHHELD, "shuffled"], output="raw")
print(told[:, [WITHHELD, "shuffled"]].importance(), end="\n\n")
told.plot.scatter(WITHHELD).figure.savefig(folders.out / "withheld.png")

# Which columns carry it? Mean marginal values split each occupation's gap in log-odds exactly.
used = kinshap.explain(model, book, dependence="marginal", output="raw")
values = pd.DataFrame(used.values, used.index, used.feature_names)
gaps = values.groupby(book[WITHHELD], dropna=False).mean().T
gaps.loc["total gap"] = gaps.sum()
print(gaps.round(2))
