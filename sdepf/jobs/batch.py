"""Many independent tasks, of which none is done twice."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ..progress import progress_bar
from .blas import one_blas_thread
from .checkpoint import Arrays, Checkpoint
from .workers import Workers


def finished(checkpoint: Checkpoint) -> dict[int, Any]:
    """The results that it held on opening."""
    return dict(json.loads(checkpoint.saved["results"].item())) if checkpoint.saved else {}


def run_batch(
    function: Callable[[Any, int], Any],
    count: int,
    workers: Workers,
    checkpoint: Checkpoint,
    title: str,
    progress: bool | None,
) -> list[Any]:
    """``function(workers.shared, k)`` for each k under `count`. It must return what JSON can hold."""
    results = finished(checkpoint)
    left = [k for k in range(count) if k not in results]

    def so_far() -> Arrays:
        return {"results": np.array(json.dumps(sorted(results.items()), default=np.generic.item).encode())}

    with (
        one_blas_thread(),
        progress_bar(progress, desc=title, total=count, initial=len(results)) as bar,
        checkpoint.keeping(so_far) as advanced,
        contextlib.closing(workers.as_completed(function, left)) as arrivals,
    ):
        for position, result in arrivals:
            results[left[position]] = result
            advanced()
            bar.update()
    return [results[k] for k in range(count)]
