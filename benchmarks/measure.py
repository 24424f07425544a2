"""Running a command, and reading off its time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate


@dataclass
class Cost:
    seconds: float
    peak_gb: float
    output: str
    cpu_seconds: float = 0.0  # user and system, on all cores


def command(*arguments, cache=None):
    """The wall time from start to exit, imports included."""
    environment = os.environ | {"WANDB_MODE": "offline"}
    environment |= {"ONECLASS_CACHE_DIR": str(cache)} if cache else {}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, arguments)), stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if child.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{output[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e9, output, usage.ru_utime + usage.ru_stime)


def oneclass(*arguments, cache=None):
    return command(sys.executable, "-m", "oneclass", *arguments, cache=cache)


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def show(header, rows):
    print(tabulate(rows, header, "github", disable_numparse=True), end="\n\n", flush=True)
