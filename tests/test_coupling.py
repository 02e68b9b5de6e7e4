"""Filters at nearby parameters on common random numbers: resampling in order, and sharing out the effort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

import sdepf as sde
from sdepf.estimator import Noise, under
from sdepf.fitting.objective import Meter, Objective
from sdepf.inner import Bootstrap, Guided
from sdepf.outer import MonteCarlo, Sobol
from sdepf_kernels.layout import LANES, STRIDE
from sdepf_kernels.ordering import draw_in_order, sorter

from .nonlinear import Case


@njit
def _draw(*arguments):
    draw_in_order(*arguments)


def drawn_from(weights, states, u=0.5):
    tiles, drawn = np.zeros((len(states), STRIDE)), np.zeros(len(weights), np.uint32)
    tiles[:, : len(weights)] = states
    cells = np.arange(len(weights), dtype=np.uint64)
    _draw(weights / weights.mean(), u, tiles.ravel(), np.arange(len(states)), cells, sorter(len(weights)), drawn)
    return drawn


@given(st.integers(0, 10**6), st.integers(1, LANES), st.integers(1, 5), st.sampled_from([0, np.nan, -np.inf, 1e300]))
def test_each_particle_gets_its_due_of_copies_whatever_its_states(seed, count, dim, odd):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=count) * (rng.random(count) < 0.7)
    weights[0] = 1
    states = np.where(rng.random((dim, count)) < 0.1, odd, rng.normal(size=(dim, count)).round(1))
    copies = np.bincount(drawn_from(weights, states, rng.uniform(0.01, 0.99)), minlength=count)
    assert (abs(copies - weights / weights.mean()) < 1).all()


def test_copies_are_sorted_by_the_first_state_that_varies_and_within_strata_by_the_next():
    rng = np.random.default_rng(1)
    states = np.vstack([np.ones(256), rng.normal(size=(2, 256))])
    first, second = states[1:, drawn_from(rng.exponential(size=256), states)].reshape(2, 16, 16)
    assert (first.max(axis=1)[:-1] < first.min(axis=1)[1:] + 1e-3).all()
    assert np.diff(second).min() > -1e-3


@pytest.mark.long
@pytest.mark.parametrize("seed", [2, 3], ids=["one state", "two"])
@pytest.mark.parametrize("inner", [Bootstrap(256, 0.02, "rk4"), Guided(64, 0.02, "rk4", defended=True)], ids=str)
def test_ordered_filters_give_the_exact_likelihood(seed, inner):
    case = Case(seed)
    found = sde.Likelihood(case.model, case.data, inner.coupled(), Sobol(1024)).marginal(case.theta, 1)
    assert abs(found.value - case.exact(points=129, effects=15)) < 4 * found.se < 0.3


def test_order_makes_the_errors_at_nearby_parameters_cancel():
    case, scatter = Case(2), {}
    for ordered in (False, True):
        lik = sde.Likelihood(case.model, case.data, Bootstrap(128, 0.1, ordered=ordered), MonteCarlo(4))
        thetas = case.theta, case.theta | {"a1": 1.01 * case.theta["a1"]}
        scatter[ordered] = np.diff([[lik.marginal(each, k).value for each in thetas] for k in range(40)]).std()
    assert scatter[True] < scatter[False] / 2


def test_effort_goes_to_the_noisy_subjects_and_leaves_the_gains_unbiased():
    case = Case(2)
    lik, other = sde.Likelihood(case.model, case.data), case.theta | {"c1": case.theta["c1"] + 0.2}
    thetas, subjects = np.array([lik.study.theta(each) for each in (case.theta, other)]), len(lik.study.ids)
    settings = under(Sobol(32, 4), {k: Bootstrap(1024 if k else 64, 0.05, "rk4") for k in range(subjects)})

    def run(seed, variances):
        objective = Objective(lik.estimator, settings, seed, "test", Meter(), unit_variances=variances)
        found = objective.differences(thetas, Noise.COMMON)
        found.extend(7)
        return found, objective.meter.spent, np.linalg.norm(found.deviations()[:, 1])

    even, even_cost, even_error = run(1, None)
    shared, cost, error = run(2, even.unit_variances())
    assert error**2 * cost < 0.7 * even_error**2 * even_cost
    assert abs(shared.gains()[1] - even.gains()[1]) < 4 * np.hypot(error, even_error) < 0.3
