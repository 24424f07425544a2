"""Bound what the requests in progress may take, so that memory is flat under any load."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

PATIENCE = 5  # seconds that a client may pause in the middle of a request


class Allowance:
    """An amount that requests share, such as places in a queue. Only the event loop uses it."""

    def __init__(self, total: int, refusal: str) -> None:
        self.total, self.refusal, self.used = total, refusal, 0

    def require(self, amount: int = 1) -> None:
        """Refuse the request with 503 unless this much is free."""
        if self.used + amount > self.total:
            raise HTTPException(503, self.refusal, {"Retry-After": "1"})

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes an amount or refuses. All is given back at the end."""
        taken = 0

        def take(amount: int) -> None:
            nonlocal taken
            self.require(amount)
            self.used += amount
            taken += amount

        try:
            yield take
        finally:
            self.used -= taken
