"""Tasks on any `concurrent.futures.Executor`, with what they share kept on each worker."""

import functools
import hashlib
import os
import pickle
import queue
import socket
import threading
import uuid
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from .blas import one_blas_thread

try:  # Dask brings it. It also carries a class defined in a notebook, such as a prior of one's own.
    from cloudpickle import dumps  # type: ignore
except ImportError:
    from pickle import dumps

KEPT = 8  # shared objects per worker; one that was dropped is sent again

_kept: dict[str, Any] = {}
_lock = threading.Lock()


class NotHere(LookupError):
    """The worker that this names does not hold the shared object."""


def check_executor(executor: Any) -> Executor | None:
    if executor is None or isinstance(executor, Executor):
        return executor
    raise ValueError(
        f"executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor(), not {executor!r}. "
        "For Dask, pass client.get_executor()."
    )


@one_blas_thread()
def _work(task: bytes, digest: str, parcel: bytes | None, _ticket: str) -> Any:
    """The ticket keeps Dask from taking a task for an earlier one with equal arguments."""
    with _lock:
        if digest not in _kept and parcel is None:
            return NotHere(socket.gethostname(), os.getpid())  # raised, it would fill the worker's log
        shared = _kept[digest] = _kept.pop(digest) if digest in _kept else pickle.loads(parcel or b"")
        if len(_kept) > KEPT:
            del _kept[next(iter(_kept))]
    function, item = pickle.loads(task)
    return function(shared, item)


class Workers:
    """Runs ``function(shared, item)`` on an executor or, without one, here.

    An executor cannot address a worker, so tasks go out bare, and `shared` follows to those that ask for it.
    """

    def __init__(self, executor: Executor | None, shared: Any) -> None:
        self.executor, self.shared = check_executor(executor), shared

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (None, self.shared)  # an executor stays in the process that made it

    @functools.cached_property
    def _parcel(self) -> tuple[str, bytes]:
        parcel = dumps(self.shared)
        return hashlib.sha256(parcel).hexdigest(), parcel

    def map(self, function: Callable[[Any, Any], Any], items: Iterable[Any]) -> list[Any]:
        results = dict(self.as_completed(function, items))
        return [results[k] for k in range(len(results))]

    def as_completed(
        self, function: Callable[[Any, Any], Any], items: Iterable[Any]
    ) -> Generator[tuple[int, Any], None, None]:
        """Each item's position and result. Leaving early cancels the tasks that have not begun."""
        if (executor := self.executor) is None:
            yield from enumerate(function(self.shared, item) for item in items)
            return
        items = list(items)
        pending: dict[Future[Any], tuple[int, int]] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        answered = set()

        def submit(k: int, attempt: int, loaded: bool) -> None:
            if isinstance(executor, ThreadPoolExecutor):
                future = executor.submit(function, self.shared, items[k])
            else:
                (digest, parcel), task = self._parcel, dumps((function, items[k]))
                future = executor.submit(_work, task, digest, parcel if loaded else None, uuid.uuid4().hex)
            pending[future] = k, attempt
            future.add_done_callback(finished.put)

        try:
            for k in range(len(items)):
                submit(k, 0, loaded=False)
            while pending:
                future = finished.get()
                (k, attempt), result = pending.pop(future), future.result()
                if isinstance(result, NotHere):
                    # One parcel per worker and round: it may reach another worker, but then the round repeats.
                    submit(k, attempt + 1, loaded=(result.args, attempt) not in answered)
                    answered.add((result.args, attempt))
                else:
                    yield k, result
        finally:
            for future in pending:
                future.cancel()
