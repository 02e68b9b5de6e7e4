"""The vector maths, the noise and the resampler, against NumPy and SciPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import stats

import sdepf as sde
from sdepf_kernels import maths, special, weights

from . import models

EDGES = np.array(
    [
        0.0,
        -0.0,
        1,
        -1,
        2,
        -2,
        0.5,
        -3,
        5e-324,
        1e-310,
        1e308,
        -1e308,
        709.7,
        709.8,
        -708,
        -745,
        -746,
        np.inf,
        -np.inf,
        np.nan,
    ]
)


def elementwise(function):
    return njit(lambda x: np.array([function(each) for each in x]))


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh"])
def test_functions_are_within_four_ulp_everywhere(name):
    rng = np.random.default_rng(1)
    sizes = np.exp(rng.uniform(-740, 709, 50_000))
    x = np.concatenate([EDGES, rng.uniform(-750, 750, 50_000), rng.uniform(-2, 2, 50_000), sizes, -sizes])
    with np.errstate(all="ignore"):
        wanted, got = getattr(np, name)(x), elementwise(getattr(maths, name))(x)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    assert (abs(got[finite] - wanted[finite]) <= 4 * np.spacing(abs(wanted[finite]))).all()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_within_two_ulp_and_stay_bounded(name):
    rng, function = np.random.default_rng(1), elementwise(getattr(special, name))
    sizes = np.exp(rng.uniform(-740, np.log(1e8), 50_000))
    x = np.concatenate([rng.uniform(-30, 30, 50_000), sizes, -sizes, np.pi / 2 * np.arange(1000)])
    wanted = getattr(np, name)(x)
    assert (abs(function(x) - wanted) <= 2 * np.spacing(abs(wanted))).all()
    huge = np.exp(rng.uniform(np.log(1e8), 709, 50_000))
    assert (abs(function(huge) - getattr(np, name)(huge)) <= np.where(huge < 2.0**50, 2 * np.spacing(huge), 2)).all()
    assert np.isnan(function(np.array([np.inf, -np.inf, np.nan]))).all()


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_are_within_six_ulp_into_the_tail(name):
    rng = np.random.default_rng(1)
    sizes = np.exp(rng.uniform(-700, 709, 50_000))
    x = np.concatenate([EDGES[:-1], rng.uniform(-28, 28, 50_000), rng.uniform(-2, 2, 50_000), sizes, -sizes])
    function, wanted = elementwise(getattr(special, name)), np.array([getattr(math, name)(each) for each in x])
    assert (abs(function(x) - wanted) <= 6 * np.spacing(abs(wanted))).all()
    assert np.isnan(function(np.array([np.nan])))


def test_log_gamma_is_good_to_rounding_on_both_sides_of_zero():
    rng = np.random.default_rng(1)
    x = np.concatenate([rng.uniform(-30, 30, 50_000), np.exp(rng.uniform(-690, 700, 50_000)), np.arange(1.0, 100)])
    function = elementwise(special.gammaln)
    np.testing.assert_allclose(function(x), [math.lgamma(each) for each in x], rtol=4e-15, atol=4e-14)
    np.testing.assert_array_equal(
        function(np.array([0, -3, 1, 2, np.inf, np.nan])), [np.inf, np.inf, 0, 0, np.inf, np.nan]
    )


log_rising = njit(lambda a, n: special.log_rising(a, n))


@given(st.floats(-20, 15), st.integers(0, 500))
def test_a_rising_factorial_keeps_its_digits_for_any_base(log_base, n):
    base = 10.0**log_base
    wanted = math.fsum(math.log1p(k / base) for k in range(n))
    assert log_rising(base, float(n)) == pytest.approx(wanted, rel=1e-13, abs=1e-14 * (n + 1))


def test_power_follows_numpy_at_the_edges():
    x, y = (each.ravel() for each in np.meshgrid(EDGES[EDGES != 0], EDGES))
    x, y = np.append(x, np.zeros(len(EDGES))), np.append(y, EDGES)
    power = maths.power
    got = njit(lambda x, y: np.array([power(x[i], y[i]) for i in range(len(x))]))(x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, x**y, rtol=1e-12, atol=1e-320)


@pytest.fixture(scope="module")
def noise():
    """(lane, record, stream): single steps of two Brownian motions, and the starts of two more states."""
    model = sde.Model(
        ["a", "b", "c"],
        diffusion=lambda x, p, t: {"a": 1, "b": 1},
        initial=lambda p: {"c": sde.Normal(0, 1)},
        observe=lambda x, p, t: sde.Normal(0, 1),
    )
    frame = sde.simulate(model, models.table(np.arange(1, 21), np.nan), replicates=100_000, dt=1, seed=1)
    paths = frame[["a", "b"]].to_numpy().reshape(-1, 20, 2)
    return np.diff(paths, axis=1, prepend=0).reshape(-1, 40), frame["c"].to_numpy()[::20]


def test_noise_is_standard_normal_into_the_tails(noise):
    z = noise[0].ravel()
    assert stats.kstest(z, "norm").pvalue > 1e-3
    for power, mean, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(z**power) - mean) < 4 * np.sqrt(variance / len(z))
    for beyond in (3, 4):
        expected = 2 * stats.norm.sf(beyond) * len(z)
        assert abs((abs(z) > beyond).sum() - expected) < 4 * np.sqrt(expected)
    assert 4.5 < abs(z).max() < 6.7


@pytest.mark.parametrize("power", [1, 2])
def test_noise_is_independent_between_records_processes_and_lanes(noise, power):
    z = np.column_stack(noise) ** power
    correlations = np.corrcoef(np.hstack([z[1:], z[:-1]]).T)
    assert abs(correlations - np.eye(len(correlations))).max() < 5 / np.sqrt(len(z))


def test_particles_of_one_filter_have_independent_noise():
    # The variance of a mean over N particles is exactly 1 / N of one particle's only if they are independent.
    model = sde.Model(["X"], diffusion=lambda x, p, t: {"X": 1}, observe=lambda x, p, t: sde.Normal(x.X, 1))
    subjects, particles = 1000, 256
    lik = sde.Likelihood(model, models.table(1.0, 1.0, np.arange(subjects)), sde.inner.Bootstrap(particles, 0.5))
    values = np.exp(lik.marginal(seed=1).by_subject["value"])
    mean, square = stats.norm.pdf(1, 0, np.sqrt(2)), stats.norm.pdf(1, 0, np.sqrt(1.5)) / (2 * np.sqrt(np.pi))
    variance = (square - mean**2) / (16 * particles)
    assert abs(values.mean() - mean) < 4 * np.sqrt(variance / subjects)
    assert abs(values.var() / variance - 1) < 4 * np.sqrt(2 / subjects)


@njit
def resample(w, u, chosen):
    weights.systematic(w, u, 0, chosen)


@given(
    st.lists(st.just(0.0) | st.floats(1e-12, 1), min_size=1, max_size=40).filter(any),
    st.floats(1e-16, 1 - 1e-16),
    st.integers(1, 60),
)
def test_systematic_resampling_copies_each_particle_by_its_weight(w, u, draws):
    w, chosen = np.array(w) / np.mean(w), np.zeros(draws, np.uint32)
    resample(w, u, chosen)
    copies = np.bincount(chosen, minlength=len(w))
    assert (abs(copies - w * draws / len(w)) <= 1 + 1e-9).all()
    assert not copies[w == 0].any()
