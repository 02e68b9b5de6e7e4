"""Answers about subjects' typical parameters, which many runs ask for again."""

from collections.abc import Callable, Hashable

import numpy as np

from ..study import Study

MOST_REMEMBERED = 10**5


def recalled(
    study: Study,
    question: Hashable,
    owners: np.ndarray,
    parameters: np.ndarray,
    answer: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """``answer(owners, parameters)``, row by row. It is asked only about rows that it has not seen, in their order.

    The parameters are cut to two digits, so that an answer can be remembered without depending on history.
    """
    mantissa, exponent = np.frexp(parameters)
    rows = np.column_stack([owners, np.ldexp(np.trunc(mantissa * 64) / 64, exponent)])
    differs = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    rows = rows[differs]
    keys, earlier = [row.tobytes() for row in rows], study.remembered.get(question, {})
    known = {key: earlier.get(key) for key in keys}
    if new := sorted({key: k for k, key in enumerate(keys) if known[key] is None}.values()):
        answers = answer(rows[new, 0].astype(np.int64), np.ascontiguousarray(rows[new, 1:]))
        known |= zip((keys[k] for k in new), answers, strict=True)
        study.remember({question: known | (earlier if len(earlier) < MOST_REMEMBERED else {})})
    return np.array([known[key] for key in keys])[np.cumsum(differs) - 1]
