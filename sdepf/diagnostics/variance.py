"""Repeated estimates over a grid of settings."""

import itertools
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..data import Data
from ..errors import whole_number
from ..inner import InnerMethod
from ..likelihood import Likelihood
from ..model import Model
from ..outer import OuterRule
from ..streams import named_keys, settle_seed

SETTINGS = ["inner", "particles", "dt", "scheme", "outer", "nodes"]
MAX_RUNS = 10**6


@dataclass(frozen=True, eq=False, repr=False)
class VarianceStudy:
    """`runs` has a row for each estimate, and `summary` one for each ``setting``.

    The summary holds the ``mean`` and ``sd`` of the log-likelihood, the root mean square of its
    ``reported_se``, the mean's ``bias`` against the reference and that figure's ``bias_se``, the median
    ``seconds`` per run, and ``variance_x_time``, by which methods of any cost can be compared.
    """

    runs: pd.DataFrame
    summary: pd.DataFrame
    seed: int

    def __repr__(self) -> str:
        return str(self.summary.to_string(float_format="{:.6g}".format))

    def _repr_html_(self) -> str:
        return str(self.summary.to_html())


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) else [given]


def _grid(methods: Any, **axes: Any) -> list[Any]:
    """Each method at every combination of the values given for the settings that it has."""
    axes = {name: _listed(values) for name, values in axes.items() if values is not None}
    grid, used = [], set()
    for method in _listed(methods):
        own = [
            name
            for name in axes
            if is_dataclass(method) and not isinstance(method, type) and name in {each.name for each in fields(method)}
        ]
        used.update(own)
        combinations = itertools.product(*(axes[name] for name in own))
        grid += [replace(method, **dict(zip(own, values, strict=True))) if own else method for values in combinations]
    if unused := axes.keys() - used:
        raise ValueError(
            f"No method given has `{unused.pop()}` to vary. Name one, as in inner=sde.inner.Guided(4, dt=0.1), "
            "outer=sde.outer.Sobol(64)."
        )
    return list(dict.fromkeys(grid))


def variance_study(
    model: Model,
    data: Data,
    inner: InnerMethod | Iterable[InnerMethod | None] | None = None,
    outer: OuterRule | Iterable[OuterRule | None] | None = None,
    *,
    particles: Iterable[int] | None = None,
    dt: Iterable[float] | None = None,
    nodes: Iterable[int] | None = None,
    repeats: int = 20,
    reference: float | None = None,
    theta: Mapping[str, float] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> VarianceStudy:
    """Estimate the marginal likelihood `repeats` times under every combination of the settings.

    Each run is spread over all the `threads`, and runs do not overlap, so their times can be compared.

    Parameters
    ----------
    inner, outer
        One method or several; None stands for the automatic choice.
    particles, dt, nodes
        Values to try in place of the methods' own.
    reference
        The log-likelihood to measure bias against. Without it, ``bias`` is NaN.
    """
    seed, pairs = (
        settle_seed(seed),
        list(itertools.product(_grid(inner, particles=particles, dt=dt), _grid(outer, nodes=nodes))),
    )
    if not pairs:
        raise ValueError("The grid is empty. Give at least one method, and one value for each setting.")
    repeats = whole_number("repeats", repeats, MAX_RUNS // len(pairs), least=2)
    likelihoods = [Likelihood(model, data, *pair, threads=threads) for pair in pairs]
    rows = []
    with tqdm(
        total=len(pairs) * repeats,
        desc="Variance study",
        leave=False,
        disable=None if progress is None else not progress,
    ) as bar:
        for setting, (lik, (one, rule)) in enumerate(zip(likelihoods, pairs, strict=True)):
            names = ["automatic" if each is None else type(each).__name__ for each in (one, rule)]
            labels = [
                names[0],
                *(getattr(one, name, None) for name in SETTINGS[1:4]),
                names[1],
                getattr(rule, "nodes", None),
            ]
            lik.marginal(theta, seed)  # compiling and tuning are not to be timed
            for repeat, own_seed in enumerate(named_keys(seed, f"study {one} {rule}", range(repeats)) >> np.uint64(1)):
                began = time.perf_counter()
                result = lik.marginal(theta, int(own_seed))
                rows.append(
                    (
                        setting,
                        *labels,
                        repeat,
                        result.seed,
                        result.value,
                        result.se,
                        result.cost,
                        time.perf_counter() - began,
                        len(result.warnings),
                    )
                )
                bar.update()
    runs = pd.DataFrame(
        rows, columns=["setting", *SETTINGS, "repeat", "seed", "value", "se", "cost", "seconds", "warnings"]
    )
    return VarianceStudy(runs, _summary(runs, reference), seed)


def _summary(runs: pd.DataFrame, reference: float | None) -> pd.DataFrame:
    by_setting = runs.groupby("setting")
    summary = by_setting[SETTINGS].first().assign(mean=by_setting["value"].mean(), sd=by_setting["value"].std())
    summary["reported_se"] = np.sqrt((runs["se"] ** 2).groupby(runs["setting"]).mean())
    summary["bias"] = summary["mean"] - (np.nan if reference is None else reference)
    summary["bias_se"] = summary["sd"] / np.sqrt(by_setting.size())
    summary["seconds"] = by_setting["seconds"].median()
    summary["variance_x_time"] = summary["sd"] ** 2 * summary["seconds"]
    return summary
