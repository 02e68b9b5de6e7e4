"""Repeated estimates over a grid of settings."""

import itertools
import math
import time
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import Data
from ..errors import whole_number
from ..inner import InnerMethod
from ..jobs.batch import finished, run_batch
from ..jobs.checkpoint import Checkpoint, File
from ..jobs.workers import Workers
from ..likelihood import Likelihood, Marginal
from ..model import Model
from ..model.space import Values
from ..outer import OuterRule
from ..streams import named_keys

SETTINGS = ["inner", "particles", "dt", "scheme", "outer", "nodes"]
RUN = ["setting", *SETTINGS, "repeat", "seed", "value", "se", "cost", "seconds", "warnings", "filters"]
MAX_RUNS = 10**6


@dataclass(frozen=True, eq=False, repr=False)
class VarianceStudy:
    """`runs` has a row for each estimate, and `summary` one for each ``setting``.

    A run has one filter at each node, and ``filters`` is how many that makes for a subject, at most. Without
    effects it is 1, and ``sd`` is that of a single filter. Only a random rule then gives a standard error.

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
    theta: Values = None,
    seed: int | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: File = None,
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
    executor
        Does the runs side by side instead, each on one thread. Only their times depend on it.
    checkpoint
        A file in which to keep the runs as they finish. The same call resumes from it.

    Returns
    -------
    VarianceStudy
        Every run, and each setting's SD, bias and time.

    Examples
    --------
    >>> bootstrap = sde.inner.Bootstrap(16, dt=2, scheme="rk4")
    >>> sde.variance_study(model, data, bootstrap, sde.outer.Sobol(64), particles=[8, 32], repeats=5, seed=1).summary
    """
    pairs = list(itertools.product(_grid(inner, particles=particles, dt=dt), _grid(outer, nodes=nodes)))
    if not pairs:
        raise ValueError("The grid is empty. Give at least one method, and one value for each setting.")
    repeats = whole_number("repeats", repeats, MAX_RUNS // len(pairs), least=2)
    likelihoods = [Likelihood(model, data, *pair, threads=1 if executor else threads) for pair in pairs]
    values = dict(zip(model.population.names, likelihoods[0].study.theta(theta).tolist(), strict=True))
    settings = {"model": model, "data": data, "grid": pairs, "theta": values, "repeats": repeats}
    kept = Checkpoint(checkpoint, "variance_study", seed, settings)
    # A study that release 0.2.0 began has no `filters`, and is finished as it began: with replicates.
    runner = _Repeats(
        likelihoods, values, repeats, kept.seed, any(len(row) < len(RUN) for row in finished(kept).values())
    )
    workers = Workers(executor, runner)
    rows = run_batch(_Repeats.run, len(pairs) * repeats, workers, kept, "Variance study", progress)
    runs = pd.DataFrame([row if len(row) == len(RUN) else [*row, runner.filters(row[0])] for row in rows], columns=RUN)
    return VarianceStudy(runs, _summary(runs, reference), kept.seed)


@dataclass(frozen=True)
class _Repeats:
    likelihoods: list[Likelihood]
    theta: dict[str, float]
    repeats: int
    seed: int
    replicates: bool
    counts: dict[int, int] = field(default_factory=dict)  # of filters, for the settings that have run in this process

    def _estimate(self, setting: int, seed: int) -> Marginal:
        lik = self.likelihoods[setting]
        return lik.estimate(lik.study.theta(self.theta), seed, 1 if self.replicates or lik.inner is None else None)

    def filters(self, setting: int) -> int:
        if setting not in self.counts:
            lik, nodes = self.likelihoods[setting], self._estimate(setting, self.seed).by_subject["nodes"]
            plan = lik.plan(lik.study.theta(self.theta))
            is_run = any(inner.particle_count(lik.study, plan.theta) for inner in plan.inners.values())
            self.counts[setting] = int(nodes.max()) * is_run
        return self.counts[setting]

    def run(self, number: int) -> list[Any]:
        setting, repeat = divmod(number, self.repeats)
        lik = self.likelihoods[setting]
        filters = self.filters(setting)  # this also compiles and tunes, which are not to be timed
        seed = int(named_keys(self.seed, f"study {lik.inner} {lik.outer}", [repeat])[0] >> np.uint64(1))
        began = time.perf_counter()
        result = self._estimate(setting, seed)
        seconds = time.perf_counter() - began
        se = math.nan if filters and not result.se else result.se
        inner, outer = ("automatic" if each is None else type(each).__name__ for each in (lik.inner, lik.outer))
        labels = [inner, *(getattr(lik.inner, name, None) for name in SETTINGS[1:4])]
        labels += [outer, getattr(lik.outer, "nodes", None)]
        return [setting, *labels, repeat, seed, result.value, se, result.cost, seconds, len(result.warnings), filters]


def _summary(runs: pd.DataFrame, reference: float | None) -> pd.DataFrame:
    by_setting = runs.groupby("setting")
    summary = (
        by_setting[[*SETTINGS, "filters"]].first().assign(mean=by_setting["value"].mean(), sd=by_setting["value"].std())
    )
    summary["reported_se"] = np.sqrt((runs["se"] ** 2).groupby(runs["setting"]).mean())
    summary["bias"] = summary["mean"] - (np.nan if reference is None else reference)
    summary["bias_se"] = summary["sd"] / np.sqrt(by_setting.size())
    summary["seconds"] = by_setting["seconds"].median()
    summary["variance_x_time"] = summary["sd"] ** 2 * summary["seconds"]
    return summary
