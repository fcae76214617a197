import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import truth

import kinshap

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
EXACT = {"dependence": "marginal", "method": "exact"}
BACKGROUND = truth.correlated(24, 3)
ROWS = truth.correlated(3, 3, seed=1)
CODES = np.random.default_rng(0).integers(0, 4, (120, 3))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    torch.manual_seed(0)
    return request.param


class Forward(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner or nn.Identity()

    def forward(self, x):
        return self.function(self.inner(x))


def network(outputs=1):
    """In training mode, with statistics that a pass in that mode would change."""
    layers = [nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.5), nn.Linear(8, outputs)]
    module = nn.Sequential(*layers)
    module(3 * torch.randn(32, 3) + 1)
    return module


def modes(module):
    return [part.training for part in module.modules()]


def enumerated(module, rows=ROWS, background=BACKGROUND, dtype=None):
    first = next(module.parameters())

    @torch.no_grad()
    def predict(table):
        inputs = torch.tensor(table).to(first.device, dtype or first.dtype)
        return module.eval()(inputs).squeeze(1).cpu().double().numpy()

    return truth.marginal(predict, rows, background)


def test_linear_module_has_the_closed_form(device):
    module = nn.Linear(3, 1).double().to(device)
    slopes = module.weight.detach().cpu().numpy()
    found = kinshap.explain(module, ROWS, BACKGROUND, **EXACT)
    np.testing.assert_allclose(found.values, (ROWS - BACKGROUND.mean(0)) * slopes, atol=1e-12)
    truth.assert_adds_up(found, ROWS @ slopes[0] + module.bias.item())
    assert (found.info["model"], found.info["scale"]) == ("Linear", "model output")


def test_conditional_values_of_a_module_without_parameters(device):
    quadratic, background = truth.Quadratic(3), truth.correlated(200, 3)
    slopes, form = (torch.tensor(a, device=device) for a in (quadratic.slopes, quadratic.form))
    module = Forward(lambda x: x @ slopes + ((x @ form) * x).sum(1))
    tables = (torch.tensor(table, device=device) for table in (ROWS, background))
    found = kinshap.explain(module, *tables, dependence="gaussian")
    truth.assert_within_errors(found, quadratic.gaussian_values(ROWS, background))


@pytest.mark.parametrize("outputs", [1, 3])
def test_network_equals_enumeration_and_is_left_as_it_was(device, outputs):
    module = network(outputs).to(device)
    module[2].eval()
    before = modes(module), {name: t.clone() for name, t in module.state_dict().items()}
    gradients = []
    module.register_forward_hook(lambda *call: gradients.append(call[2].requires_grad))
    found = kinshap.explain(module, ROWS, BACKGROUND, **EXACT)
    assert modes(module) == before[0]
    assert all(torch.equal(t, before[1][name]) for name, t in module.state_dict().items())
    assert gradients and not any(gradients) and torch.is_grad_enabled()
    np.testing.assert_allclose(found.values, enumerated(module), atol=1e-5)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_modes_return_after_an_error(failure):
    def fail(x):
        raise failure("no")

    module = Forward(fail, network()).eval()
    module.inner[3].train()
    before = modes(module)
    with pytest.raises(failure, match="no"):
        kinshap.explain(module, ROWS, BACKGROUND, **EXACT)
    assert modes(module) == before


@pytest.mark.parametrize("same_explainer", [True, False])
def test_a_thread_that_ends_leaves_the_other_in_eval_mode(device, same_explainer):
    inside, done, own = threading.Event(), threading.Event(), threading.local()

    def pause(*_):
        if getattr(own, "is_slow", False):
            inside.set()
            assert done.wait(30)

    def slowly():
        own.is_slow = True
        return slow(ROWS)

    def start_slow_call(*_):
        if not (inside.is_set() or getattr(own, "is_slow", False)):
            calls.append(pool.submit(slowly))
            assert inside.wait(30)

    module, calls = network().to(device), []
    quick = slow = kinshap.Explainer(module, BACKGROUND, **EXACT)
    if not same_explainer:
        slow = kinshap.Explainer(nn.Sequential(*module), BACKGROUND, **EXACT)
    expected = quick(ROWS)
    module[0].register_forward_pre_hook(start_slow_call)
    module[0].register_forward_pre_hook(pause)
    with ThreadPoolExecutor(1) as pool:
        first = quick(ROWS)
        done.set()
        second = calls[0].result()
    np.testing.assert_array_equal(first.values, expected.values)
    np.testing.assert_array_equal(second.values, expected.values)
    assert all(modes(module))


@pytest.mark.parametrize("wrap", ["plain", "script", "trace", "freeze", "compile"])
def test_wrappers_and_their_pickles(device, wrap):
    module = network().to(device)
    wrapped = {
        "plain": lambda: module,
        "script": lambda: torch.jit.script(module),
        "trace": lambda: torch.jit.trace(module.eval(), torch.zeros(2, 3, device=device)),
        "freeze": lambda: torch.jit.freeze(torch.jit.script(module.eval())),
        "compile": lambda: torch.compile(module, backend="eager"),
    }[wrap]()
    before = modes(module if wrap == "freeze" else wrapped)
    # A frozen module has no parameters, so only the tables tell its device.
    tables = [torch.tensor(table, device=device).float() for table in (ROWS, BACKGROUND)]
    explainer = kinshap.Explainer(wrapped, tables[1], **EXACT)
    found = [each(tables[0]) for each in (explainer, pickle.loads(pickle.dumps(explainer)))]
    assert modes(module if wrap == "freeze" else wrapped) == before
    for each in found:
        np.testing.assert_allclose(each.values, enumerated(module), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_low_precision_gives_a_row_the_same_values_in_any_batch(device, dtype):
    module = nn.Sequential(nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 1)).to(device, dtype)
    explainer = kinshap.Explainer(module, BACKGROUND, **EXACT)
    found = explainer(ROWS)
    np.testing.assert_allclose(found.values, enumerated(module), atol=2 * torch.finfo(dtype).eps)
    np.testing.assert_array_equal(explainer(ROWS[2:]).values, found.values[2:])
    truth.assert_adds_up(found)


def test_numbers_past_half_precision_are_refused(device):
    module = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()).to(device).half()
    with pytest.raises(ValueError, match=r"Column 1 holds 100000.*float16"):
        kinshap.explain(module, np.array([[0, 1e5, 0]]), BACKGROUND, **EXACT)


def test_every_kind_of_table_gives_the_same_values(device):
    module, numbers = network().to(device), CODES[:20] // [1, 1, 2]
    frame = pd.DataFrame(numbers, columns=["a", "b", "c"])
    tables = [
        numbers,
        numbers.astype(object),
        frame.astype({"a": "Int64", "b": "category", "c": bool}),
        frame.astype({"a": "float32", "b": "category", "c": bool}),
        frame.astype({"a": "uint8", "b": float, "c": bool}),
        torch.tensor(numbers, device=device),
        torch.tensor(numbers, device=device, dtype=torch.bfloat16, requires_grad=True),
    ]
    found = [kinshap.explain(module, table[:2], table, **EXACT).values for table in tables]
    found.append(kinshap.explain(module, tables[-1][:2], frame, **EXACT).values)
    expected = enumerated(module, numbers[:2], numbers)
    np.testing.assert_allclose(found, [expected] * len(found), atol=1e-5)


def test_a_function_gets_tensors_like_the_background(device):
    module = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()).to(device)
    background = torch.tensor(BACKGROUND, device=device).float()
    found = kinshap.explain(lambda rows: module(rows), ROWS, background, **EXACT)
    np.testing.assert_allclose(found.values, enumerated(module), atol=1e-5)


@pytest.mark.parametrize(
    "cells", [["1", "2"], pd.Categorical(["a", "b"]), pd.date_range("2020", periods=2)]
)
def test_columns_that_are_not_numbers_are_refused(cells):
    frame = pd.DataFrame({"age": [1.0, 2.0], "region": cells})
    with pytest.raises(TypeError, match="takes numbers, but column 'region' holds"):
        kinshap.explain(nn.Linear(2, 1), frame)


def embedding():
    return nn.Sequential(nn.Embedding(4, 2), nn.Flatten(), nn.Linear(6, 1), nn.Tanh())


@pytest.mark.parametrize("kind", [np.int32, pd.DataFrame, torch.tensor])
def test_an_embedding_gets_integers(device, kind):
    module, table = embedding().to(device), kind(CODES[:20])
    found = kinshap.explain(module, table[:2], table, **EXACT)
    expected = enumerated(module, CODES[:2], CODES[:20], torch.int64)
    np.testing.assert_allclose(found.values, expected, atol=1e-5)


def test_the_default_dependence_draws_only_codes_that_an_embedding_has(device):
    module = embedding().to(device)
    found = kinshap.explain(module, CODES[:2], CODES, tolerance=0.05)
    expected = module(torch.tensor(CODES[:2], device=device))
    np.testing.assert_allclose(found.predictions, expected.detach().cpu()[:, 0], atol=1e-5)
    truth.assert_adds_up(found)


def test_fractions_are_never_cut_to_codes():
    with pytest.raises(RuntimeError, match="An Embedding needs integer columns"):
        kinshap.explain(embedding(), CODES + 0.5, **EXACT)


def test_a_module_that_casts_its_own_codes_gets_floats(device):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes, self.numbers = nn.Embedding(4, 1), nn.Linear(2, 1)

        def forward(self, x):
            return self.codes(x[:, 0].long()) * self.numbers(x[:, 1:])

    module = Mixed().to(device)
    found = kinshap.explain(module, CODES[:2], CODES[:20], **EXACT)
    np.testing.assert_allclose(found.values, enumerated(module, CODES[:2], CODES[:20]), atol=1e-5)


def test_weights_that_are_no_parameters():
    slopes = torch.tensor([1.0, 2.0, 3.0])
    found = kinshap.explain(Forward(lambda x: x.mul_(2) @ slopes), ROWS, BACKGROUND, **EXACT)
    np.testing.assert_allclose(found.values, (ROWS - BACKGROUND.mean(0)) * [2, 4, 6], atol=1e-5)


def test_a_tuple_gives_all_of_its_outputs():
    found = kinshap.explain(Forward(lambda x: (x[:, 0], 2 * x[:, 1:])), ROWS, BACKGROUND, **EXACT)
    expected = (ROWS - BACKGROUND.mean(0))[..., None] * np.diag([1, 2, 2])
    np.testing.assert_allclose(found.values, expected, atol=1e-12)


@pytest.mark.parametrize("result", [lambda x: {"y": x}, lambda x: (x, x.sum()), lambda x: x.T])
def test_other_results_are_refused(result):
    with pytest.raises(TypeError, match="returns only the tensor to explain"):
        kinshap.explain(Forward(result), ROWS, BACKGROUND)


def test_forward_is_explained_whatever_else_the_module_has():
    module = Forward(lambda x: x[:, 0].squeeze())
    module.predict = module.predict_proba = lambda x: x[:, 1]
    module.num_features = 3
    found = kinshap.explain(module, ROWS[:1], BACKGROUND, **EXACT)
    np.testing.assert_allclose(
        found.values, [[ROWS[0, 0] - BACKGROUND[:, 0].mean(), 0, 0]], atol=1e-12
    )
    with pytest.raises(ValueError, match="what forward returns"):
        kinshap.explain(module, ROWS, output="raw")


def test_a_module_that_mixes_rows_is_refused():
    with pytest.raises(ValueError, match="whatever the other rows"):
        kinshap.explain(nn.BatchNorm1d(3, track_running_stats=False), ROWS, BACKGROUND, **EXACT)


def test_torch_is_not_imported_for_other_models():
    code = (
        "import sys, numpy, kinshap; "
        "kinshap.Explainer(lambda x: x.sum(1), numpy.eye(3), dependence='marginal'); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


class Switching(nn.Module):
    """Gives logits in training and probabilities in evaluation, where it also merges a weight."""

    def __init__(self):
        super().__init__()
        self.line, self.finish = nn.Linear(3, 1).double(), nn.Identity()

    def train(self, mode=True):
        if self.training and not mode:
            self.line.weight.data *= 2
        self.finish = nn.Identity() if mode else nn.Sigmoid()
        return super().train(mode)

    def forward(self, x):
        return self.finish(self.line(x))


def test_a_modules_own_train_method_decides_what_evaluation_is():
    module = nn.Sequential(Switching())
    weight = module[0].line.weight.detach().clone()
    in_training = kinshap.explain(module, ROWS, BACKGROUND, **EXACT)
    assert module[0].training and isinstance(module[0].finish, nn.Identity)
    assert torch.equal(module[0].line.weight, weight)
    own = module.eval()(torch.from_numpy(ROWS)).detach().numpy().ravel()
    for result in (in_training, kinshap.explain(module, ROWS, BACKGROUND, **EXACT)):
        truth.assert_adds_up(result, own)


def test_an_error_that_comes_once_is_not_taken_for_a_wrong_type():
    errors = [RuntimeError("out of memory")]

    def fails_once(x):
        if errors:
            raise errors.pop()
        return x.sum(dim=1)

    with pytest.raises(RuntimeError, match="out of memory"):
        kinshap.explain(Forward(fails_once), ROWS, BACKGROUND, **EXACT)
