"""Running a kernel over blocks of nodes, on threads, so that Ctrl-C or a deadline can stop it."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ..deadline import check_time
from ..errors import whole_number

BLOCK_LANES = 1024
RECORD_WORK = 4  # a record costs about as much as this many steps
TASK_WORK = 2e5  # in particle-steps: handing less than this to a thread costs more than it saves
TASKS_PER_THREAD = 24


def thread_count(threads: int | None) -> int:
    if threads is not None:
        return whole_number("threads", threads, 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _block_edges(subjects: np.ndarray, nodes_per_block: int) -> np.ndarray:
    """Blocks depend on nothing but each subject's own nodes, so neither do the bits of a result."""
    index = np.arange(len(subjects))
    run_start = np.maximum.accumulate(np.where(np.diff(subjects, prepend=-1) != 0, index, 0))
    return np.append(index[(index - run_start) % nodes_per_block == 0], len(subjects))


def run_blocks(
    task: Callable[[slice, np.ndarray, np.ndarray], None],
    subjects: np.ndarray,
    nodes_per_block: int,
    work: np.ndarray,
    threads: int,
) -> None:
    """Call ``task(nodes, block_edges, stop)`` on shares of about equal `work`, given per node.

    A kernel must return soon after ``stop[0]`` is set.
    """
    check_time()
    edges, stop = _block_edges(subjects, nodes_per_block), np.zeros(1, np.int64)
    done = np.append(0, np.cumsum(work))[edges]
    shares = int(np.clip(done[-1] / TASK_WORK, 1, max((threads - 1) * TASKS_PER_THREAD, 2)))
    cuts = np.unique([0, *np.searchsorted(done, np.linspace(0, done[-1], shares + 1)[1:-1]), len(edges) - 1])

    def run(begin: int, end: int) -> None:
        task(slice(edges[begin], edges[end]), edges[begin : end + 1] - edges[begin], stop)

    if shares == 1:
        run(0, len(edges) - 1)
        return
    run(0, 0)  # a first call compiles, which only the main thread can be interrupted in
    # Python handles Ctrl-C only in the main thread, so long work leaves it even when threads is 1.
    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(run, *cut) for cut in itertools.pairwise(cuts)]:
                while not wait([future], timeout=0.1).done:
                    check_time()
                future.result()
        except BaseException:
            stop[0] = 1
            pool.shutdown(cancel_futures=True)
            raise
