"""A pretended GPU: tensors stay in the CPU's memory, but keep CUDA's rules about where they are.

It finds code that mixes devices. It says nothing of CUDA's kernels, arithmetic or speed.
"""

import traceback

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import oneclass

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def _storage(x):
    return torch.func.debug_unwrap(x).untyped_storage()


def on_gpu(x):
    return isinstance(x, Tensor) and hasattr(_storage(x), "on_gpu")


def _marked(result):
    for x in tree_leaves(result):
        if isinstance(x, Tensor):
            _storage(x).on_gpu = True
    return result


def _named_device(x):
    is_name = isinstance(x, str) and x.partition(":")[0] in ("cpu", "cuda", "meta")
    return torch.device(x) if is_name or isinstance(x, torch.device) else None


class PretendGPU(TorchFunctionMode):
    """Collects in `faults` each call that CUDA would have refused."""

    def __init__(self):
        super().__init__()
        self.faults = set()

    def _refuse(self, what):
        ours = [f for f in traceback.extract_stack() if f.filename.startswith(oneclass.__path__[0])]
        self.faults.add(f"{what} at {ours[-1].filename}:{ours[-1].lineno}" if ours else what)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__":
            return self._attribute(func, args[0])
        if name == "device":
            return func(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        was = any(map(on_gpu, tensors))
        target = _named_device(kwargs.get("device"))
        if name == "cpu":
            target = CPU
        elif name == "to":
            for x in args[1:]:
                target = (GPU if on_gpu(x) else CPU) if isinstance(x, Tensor) else target
                target = _named_device(x) or target
            was = on_gpu(args[0])
        elif name in ("numpy", "__array__") and was:
            self._refuse(name)
        elif was and name not in _CROSSING:
            self._check_operands(name, args, tensors)
        now = target.type == "cuda" if target else was
        if now and kwargs.get("generator"):
            self._refuse(f"{name} with a CPU's generator")
        args, kwargs = tree_map(self._to_cpu, (args, kwargs)) if target else (args, kwargs)
        result = func(*args, **kwargs)
        if target and tensors and now != was:
            result = result.clone()
        return _marked(result) if now and name not in _CROSSING else result

    @staticmethod
    def _to_cpu(x):
        return CPU if (device := _named_device(x)) and device.type == "cuda" else x

    @staticmethod
    def _attribute(getter, x):
        value = getter(x)
        if not on_gpu(x):
            return value
        placed = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return placed.get(getter.__self__.__name__, _marked(value))

    def _check_operands(self, name, args, tensors):
        if name == "__setitem__" and not any(isinstance(x, Tensor) for x in tree_leaves(args[1])):
            return  # into a slice, it is a copy
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
            tensors = [x for x in args[2:] if isinstance(x, Tensor)]  # indices may be the CPU's
        if any(x.ndim and not on_gpu(x) for x in tensors):
            self._refuse(f"{name} across devices")
        elif name in ("matmul", "mm", "bmm") and not tensors[0].is_floating_point():
            self._refuse(f"{name} of integers")


def install(monkeypatch):
    """Have oneclass choose this GPU, and Lightning move its modules and batches there."""
    from pytorch_lightning.accelerators import CPUAccelerator
    from pytorch_lightning.strategies import SingleDeviceStrategy

    from oneclass.methods import loop
    from oneclass.runtime import hardware

    trainer, fork_rng = loop._trainer, torch.random.fork_rng
    patch = monkeypatch.setattr
    patch(hardware, "pick_device", lambda accelerator="auto": CPU if accelerator == "cpu" else GPU)
    patch(torch.cuda, "is_bf16_supported", lambda **_: True)
    patch(torch.cuda, "_lazy_init", lambda: None)
    patch(torch.random, "fork_rng", lambda _: fork_rng([]))
    patch(loop, "_trainer", lambda _, *more, **options: trainer(CPU, *more, **options))
    patch(SingleDeviceStrategy, "root_device", GPU)
    patch(CPUAccelerator, "setup_device", lambda *_: None)
    return PretendGPU()
