"""Shapley regression: share a linear model's R² among its features.

The players are the features, and a coalition's payoff is the R² of the regression on its members.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import kinshap
from kinshap.methods import Divisive

X, y = load_diabetes(return_X_y=True, as_frame=True)
among_features, with_target = X.corr().to_numpy(), X.corrwith(y).to_numpy()


def r_squared(coalitions: np.ndarray) -> list[float]:
    return [
        with_target[members]
        @ np.linalg.solve(among_features[np.ix_(members, members)], with_target[members])
        for members in coalitions
    ]


methods = {
    "exact": {"method": "exact"},
    "kernel": {"method": "kernel", "tolerance": 0.01},
    "permutation": {"method": "permutation", "tolerance": 0.01},
    # Without `association`, the method would spend evaluations on finding who interacts.
    "divisive": {"method": Divisive(association=among_features)},
}
results = {
    label: kinshap.shapley_values(r_squared, X.shape[1], names=list(X.columns), **options)
    for label, options in methods.items()
}
shares = pd.DataFrame({label: result.values[0] for label, result in results.items()}, X.columns)

print(shares.sort_values("exact", ascending=False).round(4))
print(f"\nEach column adds up to the full model's R² of {results['exact'].predictions[0]:.4f}.")
print("Regressions fitted:", {label: int(r.n_evaluations[0]) for label, r in results.items()})
