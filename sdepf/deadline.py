"""A limit on time, which any work below heeds wherever Ctrl-C could stop it."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar

_DEADLINE = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """Unwinds the work."""


@contextlib.contextmanager
def until(moment: float) -> Iterator[None]:
    """On the clock of `time.monotonic`."""
    before = _DEADLINE.set(moment)
    try:
        yield
    finally:
        _DEADLINE.reset(before)


def check_time() -> None:
    if time.monotonic() > _DEADLINE.get():
        raise OutOfTime
