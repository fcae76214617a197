"""The runs on CIFAR-10: full ones where there is a GPU, and narrow ones on a CPU."""

import io
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from PIL import Image
from tables import judge, judge_values

from kinshap.via import ViaSHAPImageClassifier

ON_A_GPU = {
    "unet": {},
    "resnet18": {"width": 32, "max_epochs": 16, "refine_steps": 1000},
    "resnet50": {"width": 16, "max_epochs": 12, "refine_steps": 500},
}
_BRIEF = {"batch_size": 64, "learning_rate": 0.01, "superpixel": 4, "max_epochs": 1}
ON_A_CPU = {
    "unet": {"width": 16, "max_epochs": 5, "batch_size": 64, "refine_steps": 300, "beta": 10},
    "resnet18": _BRIEF | {"width": 4, "refine_steps": 30, "n_images": 16_000},
    "resnet50": _BRIEF | {"width": 2, "refine_steps": 30, "n_images": 16_000},
}


def read(data, part):
    frame = pd.read_parquet(data / "cifar10" / f"{part}.parquet")
    pixels = [np.asarray(Image.open(io.BytesIO(cell)).convert("RGB")) for cell in frame["image"]]
    return np.stack(pixels), frame["label"].to_numpy(dtype=str)


def fit(data, network, n_images=50_000, **options):
    (X, y), (X_test, y_test) = read(data, "train"), read(data, "test")
    started = time.perf_counter()
    model = ViaSHAPImageClassifier(network, shifts=True, flips=True, **options)
    # The short runs keep their best epoch.
    model.set_params(early_stopping=bool(options))
    model.fit(X[:n_images], y[:n_images])
    seconds, probabilities = time.perf_counter() - started, model.predict_proba(X_test)
    return {
        "model": network,
        "options": {name: getattr(model, name) for name in ("width", "superpixel", "beta")},
        "n_images": n_images,
        "epochs": model.n_iter_,
        "fit_seconds": seconds,
        "accuracy": np.mean(model.classes_[probabilities.argmax(axis=1)] == y_test),
        **judge(y_test, probabilities),
        **judge_values(model, X_test[: 32 if torch.cuda.is_available() else 8]),
    }


def runs(data):
    device, settings = ("gpu", ON_A_GPU) if torch.cuda.is_available() else ("cpu", ON_A_CPU)
    for network, options in settings.items():
        yield f"images-{device}-{network}", partial(fit, data, network, **options)
