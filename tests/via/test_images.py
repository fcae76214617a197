import numpy as np
import pytest
import torch
from truth import assert_adds_up, by_definition
from via_models import QUICK_IMAGES, spots

from kinshap.via import ViaSHAPImageClassifier
from kinshap.via.images import NETWORKS, Residual

IMAGES, CLASSES, _ = spots(192, 3)
NEW, NEW_CLASSES, NEW_CORNERS = spots(30, 3, seed=1)


@pytest.fixture(scope="module")
def model():
    options = {"width": 4, "superpixel": 4, "max_epochs": 10, "refine_steps": 100}
    return ViaSHAPImageClassifier(learning_rate=0.02, flips=True, **options).fit(IMAGES, CLASSES)


def test_the_map_finds_the_corner_that_decides_the_class(model):
    np.testing.assert_array_equal(model.predict(NEW), NEW_CLASSES)
    maps = model.explain(NEW).values[np.arange(30), :, NEW_CLASSES]
    np.testing.assert_array_equal(maps.argmax(axis=1), NEW_CORNERS)
    assert model.fidelity(NEW).r2 > 0.9


def test_fidelity_masks_whole_superpixels_with_the_baseline(model):
    def payoff(mask):
        known = np.kron(mask.reshape(2, 2), np.ones((4, 4), bool))[..., None]
        return model.decision_function(np.where(known, NEW[:1], model.baseline_))[0]

    np.testing.assert_allclose(model.fidelity(NEW[:1]).true[0], by_definition(payoff, 4), atol=0.02)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("superpixel", "training"), [(3, "staged"), (1, "joint")])
def test_every_network_adds_up_on_odd_grey_images(network, superpixel, training):
    size = (9, 6) if superpixel == 3 else (4, 5)
    grey = np.random.default_rng(0).random((12, *size))
    options = QUICK_IMAGES | {"width": 1, "superpixel": superpixel, "training": training}
    model = ViaSHAPImageClassifier(network, shifts=True, **options).fit(grey, np.arange(12) % 2)
    explanation = model.explain(grey)
    assert explanation.shape == (12, size[0] * size[1] // superpixel**2)
    assert_adds_up(explanation, model.decision_function(grey), atol=1e-4)
    empty = model.decision_function(model.baseline_)
    np.testing.assert_allclose(explanation.base_values[:1], empty, atol=1e-4)


def test_a_narrow_residual_block_has_the_gradients_of_double_precision():
    torch.manual_seed(0)
    block = Residual(4, 8, 2, bottleneck=False).to(memory_format=torch.channels_last)
    maps, gradients = torch.randn(32, 8, 8, 4).permute(0, 3, 1, 2), []
    for dtype in (torch.float32, torch.float64):
        loss = block.to(dtype)(maps.to(dtype)).square().mean()
        gradients.append(torch.autograd.grad(loss, block.skip[0].weight)[0].double())
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (NEW / 255, "scale that they had"),
        (np.moveaxis(NEW, -1, 1), "channels that come first"),
        (NEW[:, :4], "trained on"),
        (NEW * np.nan, "not finite"),
    ],
)
def test_other_images_are_refused(model, images, message):
    with pytest.raises(ValueError, match=message):
        model.explain(images)


@pytest.mark.parametrize(("size", "message"), [(9, "divides both"), (224, "limit is 1,024")])
def test_images_that_cannot_be_cut_up_are_refused(size, message):
    with pytest.raises(ValueError, match=message):
        ViaSHAPImageClassifier().fit(np.zeros((4, size, size)), [0, 1, 0, 1])
