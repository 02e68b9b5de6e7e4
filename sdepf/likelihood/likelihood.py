"""The likelihood of a model for a data set."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..data import Data
from ..errors import ModelError, ToleranceError, TooLarge, is_number, listed
from ..estimator import SubjectLevel, estimator_for
from ..inner import InnerMethod, OwnMethod
from ..inner.workers import thread_count
from ..jobs.workers import Workers
from ..model import Model
from ..model.space import Values
from ..outer import OuterRule
from ..streams import settle_seed
from ..study import Study
from ..tuning import Goal, Plan, Request, refuse_unstable_steps, tune
from .conditional import held_effects, steps_table
from .gradient import Slopes
from .report import estimate_fields, marginal_result, omissions
from .results import Conditional, Gradient, Marginal

Result = TypeVar("Result")
PLANS_REMEMBERED = 4  # an optimiser comes back to a θ after a look to each side


class Likelihood:
    """The likelihood of `model` for `data`: an `inner` method at the nodes of an `outer` rule.

    Parameters
    ----------
    inner
        From `sde.inner`: integrates over one subject's path with its effects held fixed.
    outer
        From `sde.outer`: integrates over the effects. Like `inner`, it may be a mapping by subject, such
        as a column of a result's ``settings``.
    tolerance
        What is left None is chosen, at each θ and for each subject, so that the log-likelihood's Monte
        Carlo standard error is seldom above this, and the bias from the time step is within half of it.
    threads
        By default, as many as the process may use. No result depends on it.
    executor
        Any `concurrent.futures.Executor`, to share out the subjects and chains. No result depends on it.
    cost_limit
        The most particle-steps that such a choice may take; beyond it, a `ToleranceError` is raised.

    Examples
    --------
    >>> sde.Likelihood(model, data, tolerance=0.2).marginal(seed=1)
    >>> sde.Likelihood(model, data, sde.inner.Kalman(), sde.outer.ConditionalMode()).marginal()  # FOCE-I
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        inner: InnerMethod | OwnMethod | Mapping[Any, InnerMethod] | None = None,
        outer: OuterRule | Mapping[Any, OuterRule] | None = None,
        tolerance: float = 0.1,
        threads: int | None = None,
        executor: Executor | None = None,
        *,
        cost_limit: float = 1e10,
    ) -> None:
        self.model, self.data, self.inner, self.outer = model, data, inner, outer
        self.tolerance, self.cost_limit = tolerance, cost_limit
        self.study = Study(model, data)
        self.threads = thread_count(threads)
        self._workers = Workers(executor, self.study)
        for name, value in (("tolerance", tolerance), ("cost_limit", cost_limit)):
            if not ((is_number(value) and value > 0) or (name, value) == ("cost_limit", math.inf)):
                raise ValueError(f"{name} must be a positive number, not {value!r}.")
        #: Gives each subject's likelihood, with any shared effects held.
        self.subjects = SubjectLevel(self.study, self.threads, self._workers)
        #: Gives the whole likelihood.
        self.estimator = estimator_for(self.subjects)
        self._given = Request.of(self.subjects, inner, outer, tolerance, cost_limit)
        self._recent_plans: list[Plan] = []

    @property
    def executor(self) -> Executor | None:
        return self._workers.executor

    @property
    def is_marginal(self) -> bool:
        """False if the effects are plugged in, not integrated out."""
        return all(rule.integrates for rule in self._given.outer.values() if rule)

    @property
    def _request(self) -> Request:
        return replace(self._given, tolerance=self.tolerance, cost_limit=self.cost_limit)

    def __repr__(self) -> str:
        inner, outer = (
            "by subject" if hasattr(each, "items") else each or "automatic" for each in (self.inner, self.outer)
        )
        return f"Likelihood({len(self.study.ids)} subjects, inner={inner}, outer={outer}, tolerance={self.tolerance})"

    def marginal(self, theta: Values = None, seed: int | None = None) -> Marginal:
        """The log-likelihood with the effects and the paths integrated out.

        Parameters
        ----------
        theta
            A `Fit`, or values by name that override the model's starting values.
        seed
            Give the same one to repeat the result. Without it, one is drawn and kept.

        Returns
        -------
        Marginal
            Its ``value``, with the errors ``se`` and ``step_bias``.

        Examples
        --------
        >>> print(lik.marginal({"K": 40}, seed=1))
        """
        return self.estimate(self.study.theta(theta), settle_seed(seed))

    def gradient(self, theta: Values = None, seed: int | None = None) -> Gradient:
        """The slope of `marginal` in each parameter that can be estimated, with the settings that it has at `theta`.

        Without particles it usually costs a few values, for any number of parameters. With them it is a difference.

        Parameters
        ----------
        theta, seed
            As for `marginal`.

        Returns
        -------
        Gradient

        Examples
        --------
        >>> lik.gradient({"K": 40}, seed=1).value
        """
        values, seed, population = self.study.theta(theta), settle_seed(seed), self.model.population
        plan, names = self.plan(values), [name for name, each in population.parameters.items() if each.estimated]
        slopes = Slopes(self.estimator, plan, [population.names.index(name) for name in names], seed)
        value, se = slopes.estimate() if names else np.zeros((2, 0))
        if not np.isfinite(value).all():
            cause = "".join(self.evaluate(plan, seed).warnings[:1]) or "Move the parameters into the model's domain."
            raise ModelError(f"There is no slope in {listed(np.compress(~np.isfinite(value), names))} here. {cause}")
        leaves_out = omissions(self.estimator, plan, with_step=plan.step_bias_bound(self.study) != 0)
        return Gradient(pd.Series(value, names), pd.Series(se, names), leaves_out, slopes.cost, seed)

    def estimate(self, theta: np.ndarray, seed: int, effort: int | None = 1) -> Marginal:
        """`marginal` at a checked θ. For `effort`, see `evaluate`."""
        return _or_best_reached(partial(self.plan, theta), partial(self.evaluate, seed=seed, effort=effort))

    def plan(self, theta: np.ndarray, goal: Goal = Goal.VALUE, as_given: bool = False, around: Sequence = ()) -> Plan:
        """The settings at a checked θ: see `tuning.tune`. Remembering the last few for values changes no result."""
        if goal is not Goal.VALUE:
            return tune(self._request, theta, goal, as_given, around)
        for plan in self._recent_plans:
            if np.array_equal(plan.theta, theta) and plan.tolerance == self.tolerance:
                return plan
        plan = tune(self._request, theta, goal)
        self._recent_plans = [plan, *self._recent_plans][:PLANS_REMEMBERED]
        return plan

    def evaluate(self, plan: Plan, seed: int, effort: int | None = 1) -> Marginal:
        """`marginal` by a plan, with `effort` times its replicates. With None, each node has one filter."""
        level = self.estimator
        placed = plan.placed or level.place(plan.settings, plan.theta)
        effort = effort and effort * plan.repeats
        found = level.collect(level.integrate(placed, level.keys(seed, "marginal"), effort, means=True))
        refuse_unstable_steps(self._request, plan, found.value[level.unit_of])
        return marginal_result(level, plan, found, seed)

    def conditional(
        self,
        subject: Any,
        b: Mapping[str, Any] | None = None,
        theta: Values = None,
        seed: int | None = None,
    ) -> Conditional:
        """One subject's log-likelihood with its effects held fixed.

        A particle filter is run 16 times or more. Their mean likelihood is the value, and their spread its error.

        Parameters
        ----------
        subject
            Its ID.
        b
            The effects by parameter name; 0 if left out.
        theta, seed
            As for `marginal`.

        Returns
        -------
        Conditional
            Its ``steps`` follow the filter from observation to observation.

        Examples
        --------
        >>> sde.plot.ess(lik.conditional("1988F1", b={"r": 0.1}, seed=1))
        """
        index = self.study.index(subject)
        values = self.study.theta(theta)
        seed = settle_seed(seed)
        held = held_effects(self.study, index, b)
        level = self.subjects.given(held=held)
        request = replace(self._request, level=level, inner={index: self._given.inner[index]}, outer={index: None})
        parameters = self.study.model.population.individual(values, held)

        def estimate(plan: Plan) -> Conditional:
            outcome, course = level.watch(plan.settings, values, seed, plan.repeats)
            fields = estimate_fields(level, plan, level.collect([outcome]), seed)
            refuse_unstable_steps(request, plan, np.full(len(self.study.ids), fields["value"]))
            steps = steps_table(self.study, index, parameters, course)
            filters = outcome.terms.logs.size * bool(outcome.particles)
            return Conditional(
                **fields, subject=self.study.ids[index], steps=steps, filters=filters, particles=outcome.particles
            )

        return _or_best_reached(partial(tune, request, values, Goal.VALUE), estimate)


def _or_best_reached(choose: Callable[[], Plan], estimate: Callable[[Plan], Result]) -> Result:
    try:
        plan = choose()
    except ToleranceError as error:
        with contextlib.suppress(TooLarge):
            error.result = error.plan and estimate(error.plan)
        raise
    return estimate(plan)
