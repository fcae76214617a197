"""Sums of features' values, and new names for features and outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.results import axes, provenance
from kinshap.results.text import counted
from kinshap.results.uncertainty import Errors, join_errors, row_blocks
from kinshap.tables.schema import listed

if TYPE_CHECKING:
    from kinshap.explanation import Explanation


def fold(self: Explanation, keep: Any) -> Explanation:
    """The features in `keep`, then one more that is the sum of the rest.

    That sum is not the value that the rest would get as one player: `groups` gives that.

    Parameters
    ----------
    keep : positions, names, a slice or a mask
        The features that stay as they are.

    Returns
    -------
    Explanation
        A new result.

    Examples
    --------
    >>> import kinshap
    >>> X = [[0.0, 0.0], [2.0, 4.0]]
    >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
    >>> result.fold(["x1"]).feature_names
    ['x1', '1 other feature']
    """
    kept = axes.positions(keep, self._features, "feature")
    rest = np.setdiff1d(np.arange(self.shape[1]), kept)
    if not rest.size:
        return self[:, kept]
    parts = self._feature_parts(kept)
    _add_name(
        parts, counted(len(rest), f"other {'term' if 'interactions' in self.info else 'feature'}")
    )
    return self._replace(**parts, **_sums(self, [*([k] for k in kept.tolist()), rest.tolist()]))


def with_remainder(self: Explanation) -> Explanation:
    """All features, then one more with what they lack to add up to the predictions.

    Returns
    -------
    Explanation
        A new result.

    Examples
    --------
    >>> import kinshap
    >>> X = [[0.0, 0.0], [2.0, 4.0]]
    >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
    >>> result[1, "x0"].with_remainder().values
    array([[1., 2.]])
    """
    remainder = self.predictions - self.base_values - self.values.sum(axis=1)
    errors = self._errors.sum_features(slice(None)).scaled(-1)
    parts, count = self._feature_parts(slice(None)), self.n_omitted
    _add_name(parts, f"{counted(count, 'feature')} sliced away" if count else "unattributed")
    return self._replace(
        **parts,
        **join_errors([self._errors, errors[:, None]], axis=1).members(),
        values=np.concatenate([self.values, remainder[:, None]], axis=1),
        n_omitted=0,
    )


def combine(self: Explanation, sums: Mapping[str, Iterable[Any]]) -> Explanation:
    """Sums of values under new names, each in the place of its first feature.

    A sum is not the value that its features would get as one player: `groups` gives that.

    Parameters
    ----------
    sums : {name: [features]}
        Features by name or position. Those that it leaves out stay as they are.

    Returns
    -------
    Explanation
        A new result, whose errors count the correlations within each sum.

    Examples
    --------
    >>> import kinshap
    >>> X = [[0.0, 0.0, 0.0], [2.0, 4.0, 8.0]]
    >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
    >>> combined = result.combine({"debt": ["x0", "x2"]})
    >>> combined.feature_names, combined.values[1].round(9).tolist()
    (['debt', 'x1'], [5.0, 2.0])
    """
    if not isinstance(sums, Mapping):
        raise TypeError(f"combine takes a dict of name: [features], not a {type(sums).__name__}.")
    names = self.feature_names
    members = {
        str(name): axes.positions(own, self._features, "feature").tolist()
        for name, own in sums.items()
    }
    if empty := [name for name, own in members.items() if not own]:
        raise ValueError(f"The sum {listed(empty)} has no features. Name at least one.")
    uses = Counter(k for own in members.values() for k in own)
    if twice := [names[k] for k, count in uses.items() if count > 1]:
        raise ValueError(f"{listed(twice)} would count twice. Put each feature in one sum only.")
    lines = [*members.items(), *((name, [k]) for k, name in enumerate(names) if k not in uses)]
    lines.sort(key=lambda line: min(line[1]))
    record = {name: [names[k] for k in own] for name, own in members.items()}
    return self._replace(
        **_named(self, lines),
        **_sums(self, [own for _, own in lines]),
        info=provenance.with_step(self, "combine", sums=record),
    )


def rename(
    self: Explanation,
    features: Mapping[Any, str] | Iterable[str] | None = None,
    output: str | Mapping[Any, str] | Iterable[str] | None = None,
) -> Explanation:
    """The same values under the names that readers should see. `data` keeps its own headers.

    Parameters
    ----------
    features : {old: new} or list of str, optional
        A list has a name for every feature.
    output : str, {old: new} or list of str, optional
        The name of the only output, or new names for several.

    Returns
    -------
    Explanation
        A new result.

    Examples
    --------
    >>> import kinshap
    >>> X = [[0.0, 0.0], [2.0, 4.0]]
    >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
    >>> renamed = result.rename(features={"x0": "Income"}, output="risk")
    >>> renamed.feature_names, renamed.output_names
    (['Income', 'x1'], ['risk'])
    """
    names = _renamed("feature", self.feature_names, features)
    outputs = _renamed("output", self.output_names, output)
    record = {
        key: {old: new for old, new in zip(*pair, strict=True) if old != new}
        for key, pair in (
            ("features", (self.feature_names, names)),
            ("output", (self.output_names, outputs)),
        )
    }
    return self._replace(
        **_named(self, [(name, [k]) for k, name in enumerate(names)]),
        output_names=outputs,
        info=provenance.with_step(self, "rename", **record),
    )


def _renamed(axis: str, names: list[str], given: Any) -> list[str]:
    if given is None:
        return names
    if not hasattr(given, "items"):
        new = [str(name) for name in ([given] if isinstance(given, str) else given)]
        if len(new) != len(names):
            raise ValueError(
                f"{counted(len(new), 'name')} can't name {counted(len(names), axis)}. Pass one for "
                "each, or a dict of old: new."
            )
        return new
    changes = {str(old): str(new) for old, new in given.items()}
    if unknown := [old for old in changes if old not in names]:
        raise KeyError(f"There is no {axis} named {listed(unknown)}. Choose from {listed(names)}.")
    return [changes.get(name, name) for name in names]


def _named(explanation: Explanation, lines: list[tuple[str, list[int]]]) -> dict[str, Any]:
    """The names and columns of features that each stand for some of the explanation's."""
    old, groups = explanation.feature_names, {}
    for name, own in lines:
        if (columns := [c for k in own for c in explanation._columns_of(old[k])]) != [name]:
            groups[name] = columns
    return {"feature_names": [name for name, _ in lines], "feature_columns": groups}


def _add_name(parts: dict[str, Any], name: str) -> None:
    """One more feature, which has no columns."""
    while name in parts["feature_names"]:
        name += " "
    parts["feature_names"].append(name)
    parts["feature_columns"][name] = []


def _sums(explanation: Explanation, members: list[list[int]]) -> dict[str, Floats | None]:
    """The values and errors of one sum for each list of features."""
    firsts, old = [own[0] for own in members], explanation._errors
    values = explanation.values.take(firsts, axis=1)
    sums = {line: own for line, own in enumerate(members) if own[1:]}
    for block in row_blocks(explanation.values):
        for line, own in sums.items():
            values[block, line] = explanation.values[block, own].sum(axis=1)
    if old.is_exact:
        return {"values": axes.sealed(values), **Errors.exact(values.shape).members()}
    arrays = {
        name: None if array is None else array.take(firsts, axis=1)
        for name, array in old.members().items()
    }
    for line, own in sums.items():
        for name, summed in old.sum_features(own).members().items():
            if (array := arrays[name]) is not None:
                array[:, line] = summed
    return {name: axes.sealed(array) for name, array in (arrays | {"values": values}).items()}
