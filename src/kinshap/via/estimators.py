"""The scikit-learn estimators."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from kinshap._runtime.arrays import Floats
from kinshap.methods.base import check_count
from kinshap.models.model import MAX_OUTPUTS, name_outputs
from kinshap.tables.schema import listed
from kinshap.via import images, storage, tables
from kinshap.via.base import ViaSHAP, check_choice
from kinshap.via.features import LARGEST
from kinshap.via.images import ImageReader
from kinshap.via.tables import TableReader
from kinshap.via.targets import Classes, Numbers, as_logits, class_weights, complete, plain_labels

_DROPOUT = 0.1


class _Classifying(ClassifierMixin, ViaSHAP):
    class_weight: Any
    classes_: NDArray[Any]
    class_weight_: Floats

    def decision_function(self, X: Any) -> Floats:
        """The base value plus the values: log-odds for two classes, else a score a class."""
        return self._scores(X).squeeze(1).numpy()

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, whatever the class weights."""
        return as_logits(self._scores(X)).softmax(1).numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """The class whose probability times its weight is largest."""
        weighted = as_logits(self._scores(X)).numpy() + np.log(self.class_weight_)
        return self.classes_[weighted.argmax(axis=1)]

    def _read_targets(self, y: Any) -> tuple[Classes, dict[str, Any]]:
        y = column_or_1d(complete(y), warn=True)
        y = plain_labels(y) if y.dtype == object else y
        check_classification_targets(y)
        classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        if not 2 <= len(classes) <= MAX_OUTPUTS:
            count = "one class" if len(classes) == 1 else f"{len(classes):,} classes"
            raise ValueError(
                f"y has {count}. Pass 2 to {MAX_OUTPUTS:,}, or predict a number with "
                "ViaSHAPRegressor."
            )
        weights = class_weights(self.class_weight, classes, counts)
        if (counts == 1).any():
            warnings.warn(
                f"y has one row each of {listed(classes[counts == 1].tolist())}, whose "
                "probability can't be checked and may be far too low. Add rows, or merge classes.",
                UserWarning,
                stacklevel=3,
            )
        names = list(map(str, classes if len(classes) > 2 else classes[1:]))
        kept = {"classes_": classes, "class_weight_": weights, "output_names_": names}
        return Classes(codes, weights), kept

    def _scale(self) -> str:
        return "log-odds" if len(self.classes_) == 2 else "margin"


class _OnTables(ViaSHAP):
    network: str
    hidden_layer_sizes: Sequence[int]
    _reader_type = TableReader

    def __init__(
        self,
        network: str = "mlp",
        *,
        hidden_layer_sizes: Sequence[int] = (64, 128, 64),
        beta: float = 10.0,
        n_coalitions: int = 2,
        masking: str = "baseline",
        training: str = "staged",
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.3,
        max_epochs: int = 300,
        early_stopping: bool = True,
        patience: int = 10,
        validation_fraction: float = 0.15,
        refine_steps: int | None = None,
        random_state: Any = 0,
        device: Any = "auto",
        progress: bool | None = None,
    ) -> None:
        _keep_options(self, locals())

    def _fit_reader(self, X: Any) -> TableReader:
        check_choice("network", self.network, tables.NETWORKS)
        hidden = np.atleast_1d(np.array(self.hidden_layer_sizes, dtype=object)).tolist()
        for size in hidden:
            check_count("A size in hidden_layer_sizes", size, least=1)
        # Dropout would make each coalition's payoff another network's.
        dropout = 0.0 if self.training == "joint" else _DROPOUT
        return TableReader.fit(X, self.network, hidden, dropout)

    def _defaults(self, n_rows: int) -> dict[str, Any]:
        return {
            "batch_size": np.clip(n_rows // 8, 64, 256),
            "learning_rate": 0.01 if self.network.startswith("mlp") else 0.003,
            "refine_steps": np.clip(2 * n_rows, 100, 1500),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepts = tags.input_tags
        accepts.allow_nan = accepts.string = accepts.sparse = True
        return tags


class ViaSHAPRegressor(RegressorMixin, _OnTables):
    """A regressor whose prediction is a base value plus its own Shapley values.

    It takes raw tables, with text, dates and missing values.

    Parameters
    ----------
    network, hidden_layer_sizes, beta, n_coalitions, masking, training
        The model and its values, as in `ViaSHAPClassifier`.
    batch_size, learning_rate, weight_decay, max_epochs, refine_steps
        The training, as there.
    early_stopping, patience, validation_fraction, random_state, device, progress
        As there.

    Examples
    --------
    >>> import numpy as np
    >>> from kinshap.via import ViaSHAPRegressor
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> model = ViaSHAPRegressor(hidden_layer_sizes=[4], max_epochs=1, refine_steps=1)
    >>> model = model.fit(X, X[:, 0])
    >>> result = model.explain(X)
    >>> np.allclose(result.base_values + result.values.sum(axis=1), model.predict(X))
    True
    """

    _kind = "regressor"

    def predict(self, X: Any) -> Floats:
        """The base value plus the values."""
        return self._scores(X).squeeze(1).numpy()

    def _read_targets(self, y: Any) -> tuple[Numbers, dict[str, Any]]:
        if (given := complete(y)).dtype.kind in "mM":
            raise TypeError("y holds dates or durations. Pass a number, such as a count of days.")
        values = check_array(given, dtype=float, ensure_2d=False, input_name="y")
        if (largest := np.abs(values).max()) > LARGEST:
            raise ValueError(f"y reaches {largest:g}, and the limit is {LARGEST:g}. Rescale it.")
        values = values.reshape(len(values), -1)
        if (count := values.shape[1]) > MAX_OUTPUTS:
            raise ValueError(f"y has {count:,} columns, and the limit is {MAX_OUTPUTS:,}.")
        return Numbers(values), {"output_names_": name_outputs(y, count)}

    def _scale(self) -> str:
        return "prediction"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class ViaSHAPClassifier(_Classifying, _OnTables):
    """A classifier whose score is a base value plus its own Shapley values.

    It takes raw tables, with text, dates and missing values.

    Parameters
    ----------
    network : "mlp", "mlp_matched", "kan" or "rbf_kan"
    hidden_layer_sizes : sequence of int
    beta : float
        The weight of the Shapley loss. More gives truer values and a simpler model.
    n_coalitions : int
        Coalitions a row and step, in complementary pairs.
    masking : "baseline" or "marginal"
        Unknown features take the values of `baseline_`, or are averaged over the training rows,
        which the model then keeps.
    training : "staged" or "joint"
        Learn to predict and then refine the values, or both at once as in the paper.
    class_weight : None, "balanced" or {class: weight}
        Weighs the loss and `predict`'s choice. Probabilities stay calibrated.
    batch_size, learning_rate, weight_decay, max_epochs
        AdamW's settings. The first two by default suit the table and the network.
    early_stopping, patience, validation_fraction
        Stop after `patience` epochs without gain on the validation rows. Those rows also
        calibrate the probabilities and measure the fidelity.
    refine_steps : int
        The length of the second stage. By default it grows with the table.
    random_state : int, RandomState or None
    device : "auto", "cpu" or "cuda[:N]"
    progress : bool
        By default, a bar on long work in a terminal or notebook.

    Examples
    --------
    >>> import numpy as np
    >>> from kinshap.via import ViaSHAPClassifier
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> model = ViaSHAPClassifier(hidden_layer_sizes=[4], max_epochs=1, refine_steps=1)
    >>> model = model.fit(X, X[:, 0] > 0)
    >>> model.explain(X[:3]).info["scale"]
    'log-odds'
    """

    _kind = "classifier"

    def __init__(
        self,
        network: str = "mlp",
        *,
        hidden_layer_sizes: Sequence[int] = (64, 128, 64),
        beta: float = 10.0,
        n_coalitions: int = 2,
        masking: str = "baseline",
        training: str = "staged",
        class_weight: Any = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.3,
        max_epochs: int = 300,
        early_stopping: bool = True,
        patience: int = 10,
        validation_fraction: float = 0.15,
        refine_steps: int | None = None,
        random_state: Any = 0,
        device: Any = "auto",
        progress: bool | None = None,
    ) -> None:
        _keep_options(self, locals())


class ViaSHAPImageClassifier(_Classifying):
    """A classifier of images whose score is a base value plus a map of Shapley values.

    X is (images, height, width[, channels]). The players are square superpixels, which are masked
    with the median colour. Other options are `ViaSHAPClassifier`'s.

    Parameters
    ----------
    network : "unet", "resnet18" or "resnet50"
    width : int
        The channels of the first stage. The cost grows with its square.
    superpixel : int
        A player's side, in pixels.
    shifts, flips : bool
        Also train on shifted and on mirrored copies. That helps with photographs, and is wrong
        where position or side matters to the class.

    Examples
    --------
    >>> import numpy as np
    >>> from kinshap.via import ViaSHAPImageClassifier
    >>> X = np.random.default_rng(0).random((20, 4, 4))
    >>> model = ViaSHAPImageClassifier(width=2, max_epochs=1, refine_steps=1).fit(X, [0, 1] * 10)
    >>> model.explain(X[:3]).values.shape  # four superpixels
    (3, 4)
    """

    _kind, _reader_type = "image_classifier", ImageReader

    def __init__(
        self,
        network: str = "unet",
        *,
        width: int = 64,
        superpixel: int = 2,
        shifts: bool = False,
        flips: bool = False,
        beta: float = 30.0,
        n_coalitions: int = 2,
        training: str = "staged",
        class_weight: Any = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.1,
        max_epochs: int = 30,
        early_stopping: bool = False,
        patience: int = 10,
        validation_fraction: float = 0.05,
        refine_steps: int | None = None,
        random_state: Any = 0,
        device: Any = "auto",
        progress: bool | None = None,
    ) -> None:
        _keep_options(self, locals())

    def _fit_reader(self, X: Any) -> ImageReader:
        options = self.get_params()
        check_choice("network", options["network"], images.NETWORKS)
        for name in ("width", "superpixel"):
            check_count(name, options[name], least=1)
        return ImageReader.fit(
            X,
            int(options["superpixel"]),
            network=options["network"],
            width=int(options["width"]),
            shifts=bool(options["shifts"]),
            flips=bool(options["flips"]),
        )

    def _defaults(self, n_rows: int) -> dict[str, Any]:
        batch_size = self.batch_size or int(np.clip(n_rows // 32, 32, 256))
        steps = max(100, self.max_epochs * n_rows // (2 * batch_size))
        return {"batch_size": batch_size, "learning_rate": 0.005, "refine_steps": steps}


def load(path: str | PathLike[str]) -> Any:
    """The ViaSHAP model that `save` or `kinshap train` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    ViaSHAPClassifier, ViaSHAPRegressor or ViaSHAPImageClassifier
        The fitted model.

    Examples
    --------
    >>> import numpy as np
    >>> from kinshap.via import ViaSHAPRegressor, load
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> model = ViaSHAPRegressor(hidden_layer_sizes=[4], max_epochs=1, refine_steps=1)
    >>> model = model.fit(X, X[:, 0])
    >>> model.save("model.safetensors")
    >>> np.allclose(load("model.safetensors").predict(X), model.predict(X))
    True
    """
    return storage.read(path, (ViaSHAPClassifier, ViaSHAPRegressor, ViaSHAPImageClassifier))


def _keep_options(estimator: ViaSHAP, arguments: dict[str, Any]) -> None:
    estimator.__dict__.update({name: given for name, given in arguments.items() if name != "self"})
