"""NumPy's linear algebra, held to one thread.

Its last bits depend on how many threads it has, and a search or a chain magnifies those. Its idle threads also spin,
which takes the cores from the kernels.
"""

import contextlib
import functools
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_libraries = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    with _libraries().limit(limits=1, user_api="blas"):
        yield
