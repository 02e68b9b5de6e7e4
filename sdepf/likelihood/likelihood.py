"""The likelihood of a model for a data set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sdepf_kernels import layout

from ..data import Data
from ..errors import ModelError, is_number, suggest
from ..inner import InnerMethod, Kalman, Nodes
from ..inner.protocol import QUANTILES
from ..inner.workers import thread_count
from ..model import Model
from ..outer import AdaptiveGaussHermite, Laplace, OuterRule
from ..outer.integral import Terms, replicates_needed
from ..outer.rules import check_rule
from ..streams import named_keys, settle_seed, spawn
from ..study import Study
from .nesting import Group, Nesting
from .results import NOTABLE_LOSS, Conditional, Marginal, collapse_warning, collect, loss_warning, zero_likelihood_warning

ONE_NODE = AdaptiveGaussHermite(1)  # exact when there is nothing to integrate
SETTLED = 3e-4  # change in a subject's log-likelihood when the Kalman step is halved
MOST_SUBSTEPS = 2**14


class Likelihood:
    """The likelihood of `model` for `data`: an `inner` method at the nodes of an `outer` rule.

    Parameters
    ----------
    inner
        From `sde.inner`: integrates over one subject's path with its effects held fixed.
    outer
        From `sde.outer`: integrates over the effects. A model without effects needs none.
    threads
        By default, as many as the process may use. No result depends on it.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        inner: InnerMethod | None = None,
        outer: OuterRule | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        self.study = Study(model, data)
        self.model, self.data = model, data
        if inner is None and not model.states:
            inner = Kalman(1.0)
        if isinstance(inner, type) or not isinstance(inner, InnerMethod):
            raise ValueError(f"Name an inner method, such as inner=sde.inner.Bootstrap(64, dt=0.1). It is {inner!r}.")
        self.inner, self.outer = inner, outer if outer is None else check_rule(outer)
        self.nesting = Nesting(self.study, thread_count(threads))
        if self.outer is not None:
            self.outer.size(self.nesting.dim)

    def __repr__(self) -> str:
        return f"Likelihood({self.model}, {len(self.study.ids)} subjects, inner={self.inner}, outer={self.outer})"

    def marginal(self, theta: Mapping[str, float] | None = None, seed: int | None = None) -> Marginal:
        """The log-likelihood with effects and paths integrated out; `theta` overrides the starting values."""
        values, seed = self.study.theta(theta), settle_seed(seed)
        return self.evaluate(self.plan(values), values, seed)

    def plan(self, theta: np.ndarray) -> list[Group]:
        """The settings to use at θ."""
        outer = check_rule(self.outer) if self.nesting.dim else ONE_NODE
        everyone = np.arange(len(self.study.ids))
        if not (isinstance(self.inner, Kalman) and self.inner.dt is None):
            return [Group(everyone, self.inner, outer)]
        groups, previous = [], np.full(len(everyone), np.inf)
        inner = replace(self.inner, dt=self.study.typical_gap, substeps=2)
        while everyone.size:
            value = self.evaluate([Group(everyone, inner, Laplace())], theta, 0).by_subject["value"].to_numpy()[everyone]
            with np.errstate(invalid="ignore"):
                done = (abs(value - previous) < SETTLED) | (inner.substeps >= MOST_SUBSTEPS)
            groups += [Group(everyone[done], inner, outer)] if done.any() else []
            everyone, previous, inner = everyone[~done], value[~done], replace(inner, substeps=2 * inner.substeps)
        return groups

    def evaluate(self, plan: list[Group], theta: np.ndarray, seed: int, effort: int = 1) -> Marginal:
        """`marginal`, for a checked θ and with the settings given."""
        placed = self.nesting.place(plan, theta[None])
        outcomes = self.nesting.integrate(placed, theta[None], named_keys(seed, "marginal", self.study.ids), effort)
        quadrature = ["the quadrature"] if self.nesting.dim and not plan[0].outer.random else []
        return collect(self.study, theta, outcomes, self._inner_omissions() + quadrature, seed)

    def _inner_omissions(self) -> list[str]:
        linearised = ["linearising (if the model is not linear)"] if isinstance(self.inner, Kalman) else []
        return ["the time step", *linearised] if self.model.states else []

    def conditional(
        self,
        subject: Any,
        b: Mapping[str, float] | None = None,
        theta: Mapping[str, float] | None = None,
        seed: int | None = None,
    ) -> Conditional:
        """One subject's log-likelihood at the effects `b`, given by parameter name and 0 if left out.

        A particle filter is run 16 times. Their mean likelihood is the value, and their spread its error.
        """
        study, population = self.study, self.model.population
        index, values, seed = study.index(subject), study.theta(theta), settle_seed(seed)
        parameters = population.individual(values, self._effects(b))
        inner = self.inner
        particles = inner.particle_count(study, values)
        count = replicates_needed(ONE_NODE, 0, particles > 0)
        keys = spawn(named_keys(seed, "conditional", [study.ids[index]]), count)[0]
        nodes = Nodes(np.full(count, index), np.tile(parameters, (count, 1, 1)), keys, np.tile(parameters, (count, 1)))
        runs, increment, ess, mean, quantiles = inner.watch(study, nodes, particles, self.nesting.threads)

        terms = Terms(runs.log_lik.reshape(1, 1, count, 1), np.zeros((1, count, 1, 0)), np.array([count]), False)
        lost, name, warnings = int(runs.lost.sum()), study.ids[index], []
        if terms.value[0] == -np.inf:
            warnings.append(zero_likelihood_warning(study, index, runs.failed_at.max(), lost))
        elif lost > NOTABLE_LOSS * count * particles:
            warnings.append(loss_warning([name], min(lost / (count * particles), 1)))
        if terms.collapsed[0]:
            warnings.append(collapse_warning([name]))

        records = slice(study.first[index], study.first[index + 1])
        steps = {"TIME": study.records[records, layout.TIME], "DV": study.records[records, layout.VALUE]}
        steps |= {"ess": ess, "increment": increment}
        for k, state in enumerate(self.model.states):
            steps[f"{state}_mean"] = mean[:, k]
            steps |= {f"{state}_q{level * 100:02.0f}": each[:, k] for level, each in zip(QUANTILES, quantiles, strict=True)}
        table = pd.DataFrame(steps)[study.kind[records] == layout.OBSERVE].reset_index(drop=True)
        value, se, cost = float(terms.value[0]), float(terms.se[0]), int(runs.cost.sum())
        return Conditional(value, se, self._inner_omissions(), cost, lost, seed, warnings, name, table)

    def _effects(self, b: Mapping[str, float] | None) -> np.ndarray:
        names = self.model.population.effects
        if b is not None and not hasattr(b, "items"):
            raise ModelError(f"Give b by parameter name, as in {{'K': 0.1}}, not as {b!r}.")
        given = {} if b is None else dict(b.items())
        for name, value in given.items():
            if name not in names:
                raise ModelError(f"{name!r} has no effect. {suggest(name, names, 'parameters with effects')}")
            if not is_number(value):
                raise ModelError(f"The effect on {name!r} is {value!r}. Give a finite number.")
        return np.array([given.get(name, 0.0) for name in names], float)
