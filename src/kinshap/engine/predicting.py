"""The model's predictions for the rows to explain, and the checks that they are the user's own."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap.engine.shortcuts import Setting
from kinshap.models import Model
from kinshap.tables import Table
from kinshap.tables.schema import listed

_REMEMBERED_ROWS = 8


def predict_rows(setting: Setting, model: Model, table: Table) -> Floats:
    """`model` is the setting's, for the table's own schema."""
    background = setting.background.matrix
    remembered = slice(None, None, -(-len(background) // _REMEMBERED_ROWS))
    try:
        outputs = model.predict_table(np.concatenate([table.matrix, background[remembered]]), "X")
    except Exception as error:
        pairs = zip(model.input_schema.columns, setting.model.input_schema.columns, strict=True)
        if not (widened := [new.name for new, old in pairs if new is not old]):
            raise
        raise ValueError(
            f"The model failed on X, which has in {listed(widened)} a category, gap or fraction "
            f"that the background lacks. Replace it, or have the model handle it. It said: {error}"
        ) from error
    predictions, again = np.split(outputs, [len(table.matrix)])
    if _differ(again, setting.outputs[remembered], setting).any():
        raise ValueError(
            "The model no longer gives the predictions that it gave for the background. If it was "
            "refitted, make a new Explainer. It must give a row the same output every time, "
            "whatever the other rows, so turn off dropout and other randomness."
        )
    if table.unconverted is not None:
        _check_conversion(setting, model, table.unconverted, predictions)
    return predictions


def _check_conversion(setting: Setting, model: Model, given: Any, predictions: Floats) -> None:
    """The model gets X in the background's types, which must not change what it predicts."""
    own = predictions
    # A model may well take the background's kind of table and no other.
    with suppress(Exception):
        columns = given.iloc[:, model.inputs] if hasattr(given, "iloc") else given[:, model.inputs]
        own = model.predict_native(columns.copy())
    if (changed := _differ(own, predictions, setting)).any():
        row = int(changed.argmax())
        raise ValueError(
            f"X and the background differ in their types, and the model notices: for row {row} it "
            f"gives {own[row, 0]:.6g}, but {predictions[row, 0]:.6g} in the background's types. "
            "Give both tables the same dtypes, and make both dense or both sparse."
        )


def _differ(first: Floats, second: Floats, setting: Setting) -> Bools:
    """Rows that differ by more than a model in single precision rounds."""
    allowed = 1e-3 * setting.scale + 1e-5 * (np.abs(second) + np.abs(setting.base))
    return np.any(np.abs(first - second) > allowed, axis=1)
