"""An explainer's pickle opens in its own release, and says what to do in any other."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import kinshap
from kinshap import pickling

X = np.random.default_rng(0).normal(size=(20, 3))


def total(rows):
    return rows.sum(axis=1)


@pytest.fixture
def explainer():
    return kinshap.Explainer(total, X, dependence="marginal")


def test_the_same_release_gets_the_same_values(explainer):
    for again in (pickle.loads(pickle.dumps(explainer)), copy.deepcopy(explainer)):
        assert again(X[:2]) == explainer(X[:2])
    assert "background" in inspect.signature(kinshap.Explainer).parameters


def test_another_release_is_refused_before_its_classes_are_looked_for(explainer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "__version__", "9.9")
        data = pickle.dumps(explainer).replace(b"MarginalSampler", b"VanishedSampler")
    with pytest.raises(ValueError, match=r"pickled by kinshap 9\.9.*Make a new one"):
        pickle.loads(data)


def test_a_pickle_without_a_version_is_refused(explainer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(pickling.OfOneRelease, "__reduce__")
        data = pickle.dumps(explainer).replace(b"MarginalSampler", b"VanishedSampler")
    with pytest.raises(TypeError, match=r"earlier release.*Make a new one"):
        pickle.loads(data)
