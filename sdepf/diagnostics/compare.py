"""Integration strategies side by side."""

import time
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..codegen.compiler import functions_loaded
from ..data import Data
from ..errors import ModelError, ToleranceError, listed
from ..likelihood import Likelihood, Marginal
from ..model import Model
from ..model.space import Values
from ..streams import settle_seed


def _described(methods: pd.Series, label: str) -> str:
    return "; ".join(
        filter(None, dict.fromkeys(getattr(each, label, "your own rule" * (label == "does")) for each in methods))
    )


def _timed(model: Model, data: Data, pair: Any, theta: Any, seed: int, options: Any) -> tuple[Marginal, float]:
    """A run is repeated if it had to compile, or was so short that importing may have been most of it."""
    for _ in range(2):
        loaded, began = functions_loaded(), time.perf_counter()
        result = Likelihood(model, data, *pair, **options).marginal(theta, seed)
        if (seconds := time.perf_counter() - began) > 3 and functions_loaded() == loaded:
            break
    return result, seconds


def compare(
    model: Model,
    data: Data,
    strategies: Mapping[Any, tuple[Any, Any]],
    theta: Values = None,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The log-likelihood under several strategies, side by side.

    Parameters
    ----------
    strategies
        ``{label: (inner, outer)}``, where None stands for the automatic choice.
    theta
        A `Fit`, or values by name that override the model's starting values.
    **options
        Go to `Likelihood`.

    Returns
    -------
    pandas.DataFrame
        By label: ``value``, ``se``, ``seconds`` (choosing the settings included, compiling not), ``step_bias``,
        whether the value is ``marginal``, what it ``leaves_out``, what the ``inner`` and ``outer`` methods do, what
        to ``check``, and any ``warnings``. A strategy that cannot reach the tolerance has the value NaN and the
        reason among its warnings. The seed is in ``.attrs["seed"]``.

    Examples
    --------
    >>> foce = sde.inner.Kalman(), sde.outer.ConditionalMode()
    >>> sde.compare(model, data, {"default": (None, None), "FOCE-I": foce}, fit, seed=1)
    """
    pairs = dict(strategies) if isinstance(strategies, Mapping) else {}
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs.values()):
        raise ValueError('Give the strategies as {"label": (inner, outer), ...}, with None for an automatic choice.')
    for label, pair in pairs.items():  # before any time is spent
        try:
            Likelihood(model, data, *pair, **options)
        except ModelError as error:
            raise ModelError(f"The strategy {label!r} cannot run. {error}") from None
    seed, rows = settle_seed(seed), []
    for pair in pairs.values():
        try:
            result, seconds = _timed(model, data, pair, theta, seed, options)
        except ToleranceError as error:
            rows.append({"marginal": True, "warnings": str(error)})
            continue
        inners, outers = result.settings["inner"], result.settings["outer"]
        rows.append(
            {
                "value": result.value,
                "se": result.se,
                "seconds": seconds,
                "step_bias": result.step_bias,
                "marginal": result.is_marginal,
                "leaves_out": listed(result.leaves_out),
                "inner": _described(inners, "does"),
                "outer": _described(outers, "does"),
                "check": _described(pd.concat([inners, outers]), "check"),
                "warnings": " ".join(result.warnings),
            }
        )
    columns = ["value", "se", "seconds", "step_bias", "marginal", "leaves_out", "inner", "outer", "check", "warnings"]
    table = pd.DataFrame(rows, pd.Index(list(pairs), name="strategy", tupleize_cols=False), columns)
    table.attrs["seed"] = seed
    return table
