"""Progress bars and remarks. Both go to standard error, so results can be piped."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm


def bar(description: str, total: int | None, unit: str = "image", **options: Any) -> tqdm:
    """A bar that shows once a step has taken a second. In a log file it updates rarely."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = (
        {"delay": 1, "mininterval": 0.2} if live else {"delay": 5, "mininterval": 15, "miniters": 1}
    )
    return tqdm(desc=description, total=total, unit=unit, leave=False, **interval, **options)


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def printable(name: str) -> str:
    """Escape the characters that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


@contextmanager
def silenced(*libraries: str) -> Iterator[None]:
    """Let these libraries log nothing but errors for a while."""
    with ExitStack() as restoring:
        for logger in map(logging.getLogger, libraries):
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
