"""A credit model's validation: reason codes, fair lending, drift, a challenger and proxies.

    python examples/declined_loans.py DATA_FOLDER OUTPUT_FOLDER

It reads `tabular/hmeq.parquet`: HMEQ, from SAS Institute and Baesens, Rösch and Scheule (2016).
That table has no protected attribute, so the applicant's occupation stands in for one.
"""

import argparse
from math import log
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import kinshap

WITHHELD, CUT_OFF = "JOB", 530
# 600 points at odds of 30 good loans to a bad one, and 20 more each time those odds double.
FACTOR = -20 / log(2)
OFFSET = 600 + FACTOR * log(30)
WORDING = {
    "DEBTINC": "Debt-to-income ratio is high or not stated",
    "DELINQ": "Delinquent or derogatory credit lines",
    "DEROG": "Delinquent or derogatory credit lines",
    "CLAGE": "Length of credit history",
    "CLNO": "Number of credit lines",
    "NINQ": "Recent credit inquiries",
    "YOJ": "Length of employment",
    "VALUE": "Value of the property",
    "MORTDUE": "Amount due on the mortgage",
    "LOAN": "Amount requested",
    "REASON": "Purpose of the loan",
}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
folders = parser.parse_args()
folders.out.mkdir(parents=True, exist_ok=True)
pd.set_option("display.width", 160, "display.max_columns", None)

loans = pd.read_parquet(folders.data / "tabular/hmeq.parquet").astype({"REASON": "category"})
went_bad = loans.pop("target")
book, applicants, y_book, _ = train_test_split(loans, went_bad, stratify=went_bad, random_state=0)
champion, challenger = (
    HistGradientBoostingClassifier(max_iter=60, max_depth=depth, random_state=0).fit(
        book.drop(columns=WITHHELD), y_book
    )
    for depth in (4, 1)
)

# A reason has to be something that the model used, which is the marginal question.
# In log-odds, and so in points, a boosted model's values are exact.
USED = {"dependence": "marginal", "output": "raw"}
log_odds = kinshap.explain(champion, applicants, book, **USED)
points = log_odds.rescale(FACTOR, OFFSET, name="points")
declined = points[points.predictions < CUT_OFF]
reasons = declined.reasons(4, direction="lowers", labels=WORDING, min_value=1)
print(f"{len(declined)} of {len(points)} declined", reasons.head(8), sep="\n", end="\n\n")
reasons.to_csv(folders.out / "reasons.csv", index=False)
declined.plot.waterfall(row=0).figure.savefig(folders.out / "declined.png")

# Fair lending: which columns make an occupation's mean score differ from that of office workers?
by_job = points.compare_groups(applicants[WITHHELD], reference="Office")
print(by_job, end="\n\n")
by_job.plot.waterfall("Self").figure.savefig(folders.out / "occupations.png")

# Drift is the same comparison between periods. HMEQ has no dates, so none is expected here.
periods = {"book": kinshap.explain(champion, book, **USED), "applicants": log_odds}
drift = kinshap.concat(periods).compare_groups("part", reference="book")
print(drift, end="\n\n")

# Where does an additive challenger disagree most, and why?
rival = kinshap.explain(challenger, applicants, book, **USED).rescale(FACTOR, OFFSET, name="points")
print(points.disagreements(rival, 3), end="\n\n")
(points - rival).plot.bar().figure.savefig(folders.out / "challenger.png")

# What the champion has and the challenger can't: features that act together.
pairs = kinshap.interactions(champion, applicants, book, **USED)
print(pairs.top_pairs(5), end="\n\n")
pairs.plot.matrix().figure.savefig(folders.out / "interactions.png")

# The model never reads the occupation, but may know it through other columns. That is the
# conditional question, the default. A shuffled copy shows what a column that tells nothing gets.
loans["shuffled"] = loans[WITHHELD].sample(frac=1, random_state=0).to_numpy()
told = kinshap.explain(
    champion,
    loans.loc[applicants.index],
    loans.loc[book.index],
    extra_features=[WITHHELD, "shuffled"],
    output="raw",
)
print(told[:, [WITHHELD, "shuffled"]].importance(), end="\n\n")
# An importance drops the signs, so every row's error adds to it. Signed means are the sharper test.
for column in (WITHHELD, "shuffled"):
    shares = told.compare_groups(column, reference="Office").to_frame()
    print(shares[shares["feature"] == column], end="\n\n")
told.plot.scatter(WITHHELD).figure.savefig(folders.out / "withheld.png")
