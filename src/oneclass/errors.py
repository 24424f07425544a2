"""Errors that the user can put right. Commands print them without a traceback."""

import difflib
import errno
from collections.abc import Iterable


class OneClassError(Exception):
    """An error whose message names the file or setting at fault, and the remedy."""


class UnreadableImage(OneClassError):
    """One image can't be used. The others are spared."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason
        self.position: dict[str, float] = {}  # its `frame` and `time`, if it is part of a video

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def unknown(kind: str, name: str, choices: Iterable[str]) -> OneClassError:
    choices = list(choices)
    section = name[: name.rfind(".") + 1]  # a shared one would make any two names look alike
    by_rest = {choice.removeprefix(section): choice for choice in choices}
    close = difflib.get_close_matches(name.removeprefix(section), by_rest, n=1)
    guess = "".join(f" Did you mean {by_rest[rest]!r}?" for rest in close)
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return OneClassError(f"Unknown {kind} {name!r}.{guess} Choose from: {listed or 'none'}.")


def first_line(error: BaseException) -> str:
    """Shorten a library's error to one line, for quoting in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def explain(error: BaseException) -> str | None:
    """Word an error that the user can put right. Return None for a fault of ours."""
    if isinstance(error, OneClassError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space and run again." if full else "Check the path and its permissions."
        return f"{error.filename or 'A file or folder'}: {error.strerror}. {remedy}"
    exhausted = "can't allocate memory" in str(error) or type(error).__name__ == "OutOfMemoryError"
    if isinstance(error, MemoryError) or exhausted:
        return "Out of memory. Use a smaller backbone, image size or batch size."
    return None
