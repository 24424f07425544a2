"""Compute several batches at once, each on its own share of a CPU's threads.

Threads that share one operator wait for each other at its end, and idle while Python prepares the
next. In lanes they never wait, and decoding can run beside them.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

_MOST = 8  # each lane holds a batch's activations, and all share Python's lock
_SETTING_THREADS = threading.Lock()


def _threads() -> int:
    with _SETTING_THREADS:
        return torch.get_num_threads()


def count() -> int:
    """Give the number of lanes, so that as few threads as possible are left over."""
    threads = _threads()
    most = min(threads, _MOST)
    return min(range(most, most // 2, -1), key=lambda lanes: threads % lanes)


def in_order[T, R](compute: Callable[[T], R], batches: Iterable[T], lanes: int) -> Iterator[R]:
    """Yield `compute(batch)` for each batch, taking one more batch than there are lanes.

    A single lane is the caller's own thread.
    """
    threads = _threads()
    pool = ThreadPoolExecutor(lanes, "lane", _take_share, (max(threads // lanes, 1), threads))
    results: deque[Callable[[], R]] = deque()
    try:
        for batch in batches:
            later = partial(compute, batch)
            results.append(later if lanes == 1 else pool.submit(later).result)
            if len(results) > lanes:
                yield results.popleft()()
        while results:
            yield results.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)


def _take_share(share: int, threads: int) -> None:
    """Limit this thread alone. PyTorch also makes its setting the default of all new threads."""
    with _SETTING_THREADS:
        torch.get_num_threads()  # a thread takes that default on first use, so do that now
        torch.set_num_threads(share)
        restoring = threading.Thread(target=torch.set_num_threads, args=(threads,))
        restoring.start()
        restoring.join()
