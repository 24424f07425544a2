"""Run the CUDA tests, then time OC-CNN, CapsNet and each detail beside their plain versions.

    make gpu-check
    make gpu-check ARGS=--cpu    # tries the check itself, at toy size

It needs no network, data, Hydra or W&B. The weights are random, so it says nothing of accuracy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from importlib.util import find_spec
from pathlib import Path

# Each module that the check imports, and the package that has it.
NEEDED = {
    **{name: name for name in ("torch", "torchvision", "timm", "safetensors", "omegaconf")},
    **{name: name for name in ("pydantic", "platformdirs", "imagecodecs", "tifffile", "tabulate")},
    **{name: name for name in ("pytest", "hypothesis")},
    "dotenv": "python-dotenv",
    "pytorch_lightning": "pytorch-lightning",
    "sklearn": "scikit-learn",
}


def require(device):
    """Exit with the remedy if a package or the GPU is missing."""
    if missing := [package for module, package in NEEDED.items() if not find_spec(module)]:
        sys.exit(
            f"{sys.executable} lacks packages. Run `make install`, or: "
            f"pip install {' '.join(missing)}"
        )
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f"PyTorch {torch.__version__} sees no GPU on this machine. "
            "To try the check itself on the CPU: make gpu-check ARGS=--cpu"
        )
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU, at toy size"
    print(f"PyTorch {torch.__version__} on {name}", flush=True)


def tests_pass(device):
    tests = Path(__file__).resolve().parents[1] / "tests" / "test_cuda.py"
    command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", tests]
    return subprocess.run(command, env=os.environ | {"TEST_DEVICE": device}).returncode == 0


def timings_complete(device):
    """Print the table. One part's failure does not cost the others their figures."""
    from benchmarks import gpu_timings, measure

    rows, complete = [], True
    with tempfile.TemporaryDirectory() as scratch:
        bench = gpu_timings.Bench(device, Path(scratch))
        for part in (bench.occnn, bench.capsnet, bench.details):
            try:
                for name, ours, plain in part():
                    times = (f"{1000 * seconds:.1f} ms" for seconds in (ours, plain))
                    rows.append([name, *times, f"{plain / ours:.1f}x"])
            except Exception:
                traceback.print_exc()
                complete = False
    measure.show(["", "oneclass", "plain", "ratio"], rows)
    return complete


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cpu", action="store_true", help="try the check itself, at toy size")
    parser.add_argument("--only", choices=("tests", "timings"))
    options = parser.parse_args()
    device = "cpu" if options.cpu else "cuda"
    os.environ["HF_HUB_OFFLINE"] = "1"
    require(device)
    parts = {"tests": tests_pass, "timings": timings_complete}
    chosen = [options.only] if options.only else parts
    if failed := [name for name in chosen if not parts[name](device)]:
        sys.exit(f"The {' and the '.join(failed)} failed: see above.")


if __name__ == "__main__":
    main()
