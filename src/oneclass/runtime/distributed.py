"""Spread one job over several devices. All processes run the same code; the first one writes."""

import os
import socket
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException

from oneclass.errors import OneClassError, explain
from oneclass.runtime import process

_launched = False  # by `launch`: a caller's own process group is ignored


def rank() -> int:
    return dist.get_rank() if _launched else 0


def world_size() -> int:
    return dist.get_world_size() if _launched else 1


def gather[T](value: T) -> list[T]:
    """Collect every process's value, in every process."""
    values: list[Any] = [value] * world_size()
    if _launched:
        dist.all_gather_object(values, value)
    return values


def copy_from_first(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors if _launched else ():
        dist.broadcast(tensor, src=0)


def launch(work: Callable[..., None], arguments: tuple[Any, ...], count: int, cuda: bool) -> None:
    """Run `work` in so many processes of one group, and wait for them.

    Lightning would start them only when training begins, after feature extraction, and by running
    the command again, which in a sweep puts the ranks onto different jobs.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // count)
    setup = count, port, threads, cuda, errors
    try:
        torch.multiprocessing.spawn(_process, (*setup, work, arguments), nprocs=count)
    except Exception as failure:
        if not errors.empty():
            raise OneClassError(errors.get()) from None
        if isinstance(failure, ProcessExitedException):
            raise OneClassError(f"A DDP worker died ({failure}). Run again to continue.") from None
        raise


def _process(
    index: int,
    count: int,
    port: int,
    threads: int,
    cuda: bool,
    errors: Any,
    work: Callable[..., None],
    arguments: tuple[Any, ...],
) -> None:
    global _launched
    # With LOCAL_RANK set, Lightning joins these processes and starts none of its own.
    os.environ.update(LOCAL_RANK=str(index), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    process.prepare()
    process.exit_with_parent()
    torch.set_num_threads(threads)
    if cuda:
        torch.cuda.set_device(index)
    dist.init_process_group("nccl" if cuda else "gloo", rank=index, world_size=count)
    _launched = True
    try:
        work(*arguments)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        errors.put(message)
        sys.exit(1)
    dist.destroy_process_group()
