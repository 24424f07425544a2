"""The package inside someone else's program: their settings, threads, classes and PyTorch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import huggingface_hub
import pytest
import torch
import torch.nn.functional as F

from oneclass import OneClassError, backbones, models
from oneclass.backbones import weights
from oneclass.methods.context import TrainerSettings, Training
from oneclass.runtime import hardware, kernels, private_ops

B = torch.backends
OPERATORS = B.cuda.matmul, B.cudnn.conv, B.mkldnn.matmul, B.mkldnn.conv


def torch_settings():
    levels = B, B.cudnn, B.mkldnn, *OPERATORS
    return [level.fp32_precision for level in levels], B.cudnn.benchmark, B.cudnn.deterministic


@pytest.mark.parametrize(
    ("level", "value"), [(B, "tf32"), (B, "ieee"), (B.mkldnn.matmul, "bf16"), (B.cudnn, "tf32")]
)
def test_the_callers_precision_is_set_aside_until_the_last_user_leaves(level, value, monkeypatch):
    untouched = torch_settings()
    with monkeypatch.context() as patch, ExitStack() as first, ExitStack() as second:
        level.fp32_precision = value
        patch.setattr(B.cudnn, "benchmark", True)
        callers = torch_settings()
        first.enter_context(hardware.repeatable())
        with ThreadPoolExecutor(1) as other:
            other.submit(second.enter_context, hardware.repeatable()).result()
            first.close()  # the first to enter is the first to leave
            assert other.submit(torch_settings).result() == (["ieee"] * 7, False, True)
            other.submit(second.close).result()
        afterwards, level.fp32_precision = torch_settings(), "none"
    assert afterwards == callers
    assert torch_settings() == untouched  # so what inherited its precision still does


def test_threads_that_fit_at_once_draw_what_each_would_alone():
    both_drawing = threading.Barrier(2)

    def draws(seed):
        with Training(TrainerSettings(accelerator="cpu"), backbones.pixels(8), seed).seeded():
            first = torch.rand(1).item()
            with pytest.raises(threading.BrokenBarrierError):
                both_drawing.wait(0.3)
            return [first, torch.rand(1).item()]

    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        for seed, drawn in enumerate(pool.map(draws, (0, 1))):
            assert drawn == torch.rand(2, generator=torch.Generator().manual_seed(seed)).tolist()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture
def own_class(monkeypatch):
    """Define a model class as a user's module would, and forget it afterwards."""
    known = {name: dict(classes) for name, classes in models.base._CLASSES.items()}
    monkeypatch.setattr(models.base, "_CLASSES", known)

    def define(name, module, base=models.Model):
        return type(name, (base,), {"__module__": module})

    return define


def rebuilt(model):
    return models.rebuild(models.describe(model), model.state_dict())


def test_a_users_class_and_the_built_in_one_of_its_name_both_load(own_class):
    built_in = models.shallow.Hyperplane
    own = own_class("Hyperplane", "mine", built_in)
    for cls in (built_in, own):
        assert type(rebuilt(cls(torch.ones(3), torch.ones(())))) is cls
    with pytest.raises(OneClassError, match="both define Hyperplane"):
        own_class("Hyperplane", "oneclass.models.mine")


@pytest.mark.parametrize("name", ["Centroid", "VAE"])
@pytest.mark.parametrize("origin", [{}, {"module": "__main__"}], ids=["format 1", "moved"])
def test_a_users_model_loads_once_its_class_is_imported(own_class, name, origin):
    description = {"model": name, **origin, "arguments": {"centre": {"shape": [3]}}}
    state = {"centre": torch.ones(3)}
    with pytest.raises(OneClassError, match=f"class '{name}'.*load_plugin"):
        models.rebuild(description, state)
    own = own_class(name, "mine")
    assert type(models.rebuild(description, state)) is own
    own_class(name, "theirs")
    with pytest.raises(OneClassError, match="mine and theirs"):
        models.rebuild(description, state)


@pytest.mark.parametrize("change", ["removed", "other arguments", "other meaning"])
def test_stock_operators_take_over_from_private_ones(change, monkeypatch, request):
    for probe in (private_ops.has_linear, private_ops.has_amx):
        probe.cache_clear()
        request.addfinalizer(probe.cache_clear)
    monkeypatch.delattr(torch.cpu, "_is_amx_tile_supported")
    if change == "removed":
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    else:
        changed = (lambda x: x) if change == "other arguments" else (lambda x, *_: x)
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed)
    layer, x = kernels.FrozenLinear(20, 9).requires_grad_(False), torch.randn(3, 20)
    assert torch.equal(kernels.linear(x, layer.weight), F.linear(x, layer.weight))
    for low in (False, True):
        with torch.autocast("cpu", enabled=low):
            assert torch.equal(layer(x), F.linear(x, layer.weight, layer.bias))
    assert not private_ops.has_amx()


def test_this_release_of_pytorch_has_the_fast_operators():
    if B.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("oneDNN is used on x86 only")
    assert private_ops.has_linear(torch.float32)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"])
def test_cached_weights_cost_no_request(name, monkeypatch):
    first = weights.pretrained(name, 56, (), None).state_dict()
    for module in (huggingface_hub, pytest.importorskip("timm.models._hub")):
        monkeypatch.setattr(module, "hf_hub_download", lambda *_, **__: pytest.fail("a request"))
    torch.testing.assert_close(weights.pretrained(name, 56, (), None).state_dict(), first)


def test_a_hub_timeout_of_years_is_one_that_a_socket_can_wait_for(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 7)
    weights.pretrained("resnet18.a1_in1k", 56, (), None)
    assert 60 < huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT < 2**31 / 1000  # poll takes ms
    assert huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT == 7
