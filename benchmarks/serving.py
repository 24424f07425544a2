"""The server's latency against the time per image in a batch, and its answers under load.

python -m benchmarks.serving MODEL IMAGE_DIR [latency|load]
"""

import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks import measure
from oneclass.runtime import process

CLIENTS, REQUESTS, ROUNDS, TIMED = 8, 2000, 3, 16


@contextmanager
def server(model):
    """Yield the port and the process of a server on the CPU."""
    command = sys.executable, "-m", "oneclass", "serve", model, "--port", "0", "--device", "cpu"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        said = next(line for line in child.stderr if line.startswith(("Serving", "Error")))
        port = int(said.partition("127.0.0.1:")[2].partition(".")[0] or sys.exit(said))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(child.stderr.read)  # drift notices would fill the pipe
            try:
                yield port, psutil.Process(child.pid)
            finally:
                child.terminate()


def post(connection, content):
    connection.request("POST", "/score", content)
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def seconds_each(function, count):
    start = time.perf_counter()
    function()
    return (time.perf_counter() - start) / count


def latency(detector, paths, port, _):
    """Take turns, so that a busy machine slows both alike."""
    paths = paths[:: max(len(paths) // TIMED, 1)][:TIMED]
    sources, files = list(as_sources(paths)), [path.read_bytes() for path in paths]
    resized = [detector.extractor.pixels(source).pixels for source in sources]
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        steps = {
            "in a batch, already decoded": lambda: list(detector.inspect(resized)),
            "decoding": lambda: list(map(detector.extractor.pixels, sources)),
            "from a generator, already decoded": lambda: list(detector.inspect(iter(resized))),
            "through the server": lambda: [post(connection, content) for content in files],
        }
        rounds = [[seconds_each(s, len(paths)) for s in steps.values()] for _ in range(ROUNDS + 1)]
    times = list(map(statistics.median, zip(*rounds[1:], strict=True)))
    batch, decoding, _, served = times
    rows = [[name, f"{1000 * value:.1f} ms"] for name, value in zip(steps, times, strict=True)]
    ratio = ["server, less decoding, over batch", f"{(served - decoding) / batch:.2f}x"]
    measure.show(["One image", ""], [*rows, ratio])


def load(detector, paths, port, child):
    """Check every reply against the verdict that Python gives the same file."""
    files, expected = [path.read_bytes() for path in paths], list(detector.inspect(paths))
    tolerance, memory = 0.01 * detector.calibration.scores.std(), {}

    def client(first):
        found = []
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for number in range(first, REQUESTS, CLIENTS):
                status, reply = post(connection, files[number % len(files)])
                right = expected[number % len(files)]
                near = status == 200 and abs(reply["score"] - right.score) <= tolerance
                found.append((status == 200, near and reply["anomalous"] == right.anomalous))
                if (number + 1) % (REQUESTS // 5) == 0:
                    memory[number + 1] = child.memory_info().rss / 1e6
        return found

    with ThreadPoolExecutor(CLIENTS) as pool:
        replies = [reply for own in pool.map(client, range(CLIENTS)) for reply in own]
    answered, right = map(sum, zip(*replies, strict=True))
    rows = [["failures", REQUESTS - answered], ["wrong answers", answered - right]]
    rows += [[f"memory after {count}", f"{size:.0f} MB"] for count, size in sorted(memory.items())]
    measure.show([f"{CLIENTS} clients, {REQUESTS} requests", ""], rows)


def main(model, folder, *only):
    detector = Detector.load(model, "cpu")
    paths = [Path(source.name) for source in as_sources(folder)]
    with server(model) as running:
        for step in (latency, load):
            if not only or step.__name__ in only:
                step(detector, paths, *running)


if __name__ == "__main__":
    process.prepare()  # as the server does, and before PyTorch is imported
    from oneclass import Detector
    from oneclass.images.sources import as_sources

    main(*sys.argv[1:])
