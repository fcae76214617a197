import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from via_models import QUICK, QUICK_IMAGES, loans, outcomes, spots

from kinshap import via

X, LOGIT = loans(120)
IMAGES, CLASSES, _ = spots(24, 3)
LABELS = np.array(["no", "=yes", "perhaps"], dtype=object)[np.arange(120) % 3]
CASES = {
    "mlp": (via.ViaSHAPClassifier(class_weight={0: 1, 1: 3}, **QUICK), X, outcomes(LOGIT)),
    "kan": (via.ViaSHAPClassifier("kan", masking="marginal", **QUICK), X, LABELS),
    "rbf_kan": (via.ViaSHAPRegressor("rbf_kan", **QUICK), X, 1e9 + LOGIT),
    "mlp_matched": (via.ViaSHAPClassifier("mlp_matched", **QUICK), X.to_numpy(), LOGIT > 0),
    "unet": (via.ViaSHAPImageClassifier(**QUICK_IMAGES), IMAGES, CLASSES),
}


@pytest.mark.parametrize("case", CASES)
def test_a_saved_model_comes_back_whole(case, tmp_path):
    model, rows, y = CASES[case]
    model.fit(rows, y).save(tmp_path / "model.safetensors")
    loaded = via.load(tmp_path / "model.safetensors")
    assert loaded.explain(rows) == model.explain(rows)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.fidelity(rows[:3]).summary() == model.fidelity(rows[:3]).summary()
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)


def test_models_of_format_1_give_the_values_that_they_gave(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "data" / "via_v1.tar.xz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert len(expected) == 7
    for name, (values, errors, scores) in expected.items():
        model = via.load(tmp_path / f"{name}.safetensors")
        explanation = model.explain(IMAGES[:2] if "net" in name else X[:2])
        np.testing.assert_allclose(explanation.values, values, atol=1e-3)
        np.testing.assert_allclose(explanation.std_errors, errors, atol=1e-3)
        np.testing.assert_allclose(explanation.predictions, scores, atol=1e-3, rtol=0)


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "model.safetensors"
    via.ViaSHAPRegressor(**QUICK).fit(X, LOGIT).save(path)
    whole = path.read_bytes()
    for content in (whole[:-9], b"", safetensors.torch.save({"weight": torch.zeros(2)})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole ViaSHAP model"):
            via.load(path)
    path.write_bytes(whole.replace(b'format_version\\": 1', b'format_version\\": 9'))
    with pytest.raises(ValueError, match=r"format 9.*Upgrade kinshap"):
        via.load(path)
