"""What a fit tells of its progress, when it must stop, and what it keeps for a later call to resume from."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Iterator

import numpy as np

from ..errors import is_number
from ..jobs.checkpoint import Arrays
from ..progress import progress_bar
from .stages import Stage, Stages
from .stars import Stars

LINE_SECONDS = 10.0  # between lines in a log file, so that a short fit writes none
LOG = logging.getLogger("sdepf")


class Monitor:
    def __init__(self, progress: bool | None, time_limit: float | None) -> None:
        if not (time_limit is None or time_limit == math.inf or (is_number(time_limit) and time_limit > 0)):
            raise ValueError(f"time_limit must be a positive number of seconds, or None, not {time_limit!r}.")
        self._progress, self._began, self.iteration = progress, time.monotonic(), 0
        self.deadline = self._began + (time_limit or math.inf)
        self._next_line = self._began + (0 if progress else LINE_SECONDS)
        self._bar = progress_bar(False)

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """A bar redraws its line, which suits a terminal or a notebook but not a file."""
        with progress_bar(self._progress and None, bar_format="{desc}", desc="Fitting") as self._bar:
            yield

    def on_step(self, stage: Stage, value: float, length: float) -> None:
        self.iteration, now = self.iteration + 1, time.monotonic()
        line = (
            f"Fitting: iteration {self.iteration}, {'approximate ' * (stage is Stage.PILOT)}log-likelihood "
            f"{value:.2f}, step {length:.2f} SE, {now - self._began:.0f} s"
        )
        LOG.info(line)
        self._bar.set_description_str(line)
        if self._bar.disable and self._progress is not False and now >= self._next_line:
            print(line, file=sys.stderr, flush=True)
            self._next_line = now + (0 if self._progress else LINE_SECONDS)


def arrays_of(stages: Stages, start: int) -> Arrays:
    """The part of a checkpoint for the search from one start."""
    search, fallback = stages.search, stages.fallback
    parts = {"stage": int(stages.stage), "theta": search.theta, "pinned": sorted(search.pinned - search.inert)}
    parts |= {"spent": stages.meter.spent, "root": fallback.root} | fallback.design.stars._asdict()
    return {f"{start}.{name}": np.array(value) for name, value in parts.items()}


def restore(stages: Stages, start: int, saved: Arrays) -> None:
    if f"{start}.stage" not in saved:
        return
    own = {name.partition(".")[2]: value for name, value in saved.items() if name.startswith(f"{start}.")}
    stages.stage, stages.meter.spent = Stage(int(own["stage"])), int(own["spent"])
    stages.search.theta, stages.search.pinned = own["theta"], set(map(int, own["pinned"]))
    stages.fallback.root = own["root"]
    stages.fallback.design.stars = Stars(*(own[name] for name in Stars._fields))
