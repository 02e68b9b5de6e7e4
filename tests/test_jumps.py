"""Jumps and reaction networks, against the master equation and known distributions."""

import re

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from scipy.special import logsumexp, ndtri

import sdepf as sde
from sdepf.jobs.digest import digest
from sdepf_kernels import counts

from .test_events import NAN, assert_right, table


@numba.njit
def poisson_counts(z, mean):
    return np.array([counts.poisson(each, mean) for each in z])


@pytest.mark.parametrize("mean", [0, 1e-3, 0.7, 4, 6, 8, 10, 12, 15, 40, 99, 1e3, 1e7])
def test_poisson_counts_are_the_quantiles(mean):
    u = (np.arange(40_000) + 0.5) / 40_000
    off = poisson_counts(ndtri(u), float(mean)) - stats.poisson.ppf(u, mean)
    assert abs(off).max() <= 1
    assert (off != 0).mean() < 1 / 2000


def network(jumps, observe=lambda x, p, t: sde.Poisson(0.8 * x.N + 0.05), start=3, **more):
    return sde.Model(["N"], jumps=jumps, initial=lambda p: {"N": start}, observe=observe, **more)


def crowded(x, p, t):
    """Arrivals, births, and deaths in pairs."""
    return [sde.Jump(p.arrive + 0.5 * x.N, {"N": 1}), sde.Jump(0.1 * x.N * (x.N - 1), {"N": -2})]


N = np.arange(60)
CROWDED = {"jumps": crowded, "parameters": {"arrive": sde.positive(1)}}
SEEN = [2, 5, 3, 0, 4, 4]


def master_equation(chance, arrive=1.0):
    """The log-likelihood of `SEEN` at the times 1, 2, ..."""
    rates = np.diag(arrive + 0.5 * N[:-1], 1) + np.diag(0.1 * N[2:] * (N[2:] - 1), -2)
    move, mass = linalg.expm(rates - np.diag(rates.sum(axis=1))), (N == 3) * 1.0
    for y in SEEN:
        mass = mass @ move * chance(y)
    return np.log(mass.sum())


def by_poisson(y):
    return stats.poisson.pmf(y, 0.8 * N + 0.05)


def test_a_network_with_an_effect_and_a_censored_count():
    b, weights = np.polynomial.hermite_e.hermegauss(15)

    def chance(y):
        return stats.poisson.cdf(4, 0.8 * N + 0.05) if y == 5 else by_poisson(y)

    exact = logsumexp([master_equation(chance, np.exp(0.5 * each)) for each in b], b=weights / weights.sum())
    data = table(TIME=range(1, 7), DV=SEEN, CENS=[0, 1, 0, 0, 0, 0])
    lik = sde.Likelihood(network(**CROWDED, effects={"arrive": sde.Effect(0.5)}), data, tolerance=0.03)
    assert_right(lik.marginal(seed=1), exact)


def test_counts_that_are_seen_exactly():
    model = network(**CROWDED, observe=lambda x, p, t: sde.Exact(x.N))
    assert_right(
        sde.Likelihood(model, table(TIME=range(1, 7), DV=SEEN)).marginal(seed=1), master_equation(lambda y: y == N)
    )


@pytest.mark.parametrize("scheme", ["euler", "heun"])
def test_diagnose_measures_the_error_from_leaping(scheme):
    inner = sde.inner.Bootstrap(2**14, 0.25 if scheme == "euler" else 1, scheme)
    lik = sde.Likelihood(network(**CROWDED), table(TIME=range(1, 7), DV=SEEN), inner, tolerance=0.02)
    result = lik.marginal(seed=1)
    error = abs(result.value - master_equation(by_poisson))
    assert error > 5 * result.se
    assert 0.4 * error < sde.diagnose(lik, seed=1).errors["step"] < 3 * error


def test_the_default_scheme_is_of_second_order():
    model = network(lambda x, p, t: [sde.Jump(x.N, {"N": -1})], start=10**6)

    def error(dt, scheme):
        drawn = sde.simulate(model, table(TIME=[1.0], DV=NAN), replicates=200, dt=dt, scheme=scheme, seed=1)
        return drawn["N"].mean() - 1e6 / np.e

    assert error(0.25, "euler") / error(0.125, "euler") == pytest.approx(2, abs=0.2)
    assert error(0.25, "rk4") / error(0.125, "rk4") == pytest.approx(4.2, abs=0.5)


EPIDEMIC = sde.Model(
    ["S", "I", "R"],
    jumps=lambda x, p, t: [sde.Jump(p.beta * x.S * x.I, {"S": -1, "I": 1}), sde.Jump(p.gamma, {"I": -1, "R": 1})],
    initial=lambda p: {"S": p.size, "I": 2},
    observe=lambda x, p, t: sde.Poisson(x.I),
    parameters={"beta": 1, "gamma": 1, "size": 10},
)


@given(st.floats(0, 50), st.floats(0, 50), st.integers(0, 300), st.sampled_from([0.1, 1, 5]), st.booleans())
def test_whole_states_stay_whole_and_keep_their_total(beta, gamma, size, dt, is_euler):
    theta, scheme = {"beta": beta, "gamma": gamma, "size": size}, "euler" if is_euler else "rk4"
    drawn = sde.simulate(EPIDEMIC, table(TIME=[1, 5], DV=NAN), theta, 20, dt, seed=1, scheme=scheme)[["S", "I", "R"]]
    assert ((drawn >= 0) & (drawn % 1 == 0)).all(axis=None)
    assert (drawn.sum(axis=1) == size + 2).all()


SIZES = {
    "constant": (lambda: 0.5, stats.uniform(0.5, 1e-12)),
    "normal": (lambda: sde.Normal(1, 0.5), stats.norm(1, 0.5)),
    "lognormal": (lambda: sde.LogNormal(0, 0.5), stats.lognorm(0.5)),
    "exponential": (lambda: sde.Gamma(2, 1), stats.expon(scale=2)),
    "gamma": (lambda: sde.Gamma(2, 0.4), stats.gamma(0.4, scale=5)),
    "poisson": (lambda: sde.Poisson(3), stats.poisson(3)),
    "geometric": (lambda: sde.NegativeBinomial(3, 1), stats.nbinom(1, 0.25)),
    "nb": (lambda: sde.NegativeBinomial(3, 2), stats.nbinom(2, 0.4)),
    "binomial": (lambda: sde.Binomial(4, 0.3), stats.binom(4, 0.3)),
}


@pytest.mark.long
@pytest.mark.parametrize("name", SIZES)
def test_a_compound_poisson_sum_has_its_distribution(name):
    size, law = SIZES[name]
    model = network(lambda x, p, t: [sde.Jump(3, {"N": size()})], lambda x, p, t: sde.Normal(x.N, 1), start=0)
    drawn = sde.simulate(model, table(TIME=[1.0], DV=NAN), replicates=20_000, seed=1)["N"]
    rng = np.random.default_rng(1)
    sizes = law.rvs((20_000, 20), random_state=rng) * (np.arange(20) < rng.poisson(3, (20_000, 1)))
    assert stats.ks_2samp(drawn.round(6), sizes.sum(axis=1).round(6)).pvalue > 0.001


def test_bursts_that_decay_settle_to_a_negative_binomial():
    model = network(lambda x, p, t: [sde.Jump(2, {"N": sde.NegativeBinomial(3, 1)}), sde.Jump(x.N, {"N": -1})], start=0)
    drawn = sde.simulate(model, table(TIME=[10.0], DV=NAN), replicates=5000, seed=1)["N"].to_numpy(int)
    chances = np.diff(stats.nbinom.cdf([*range(-1, 18), np.inf], 2, 0.25))
    assert stats.chisquare(np.bincount(drawn.clip(max=18)), 5000 * chances).pvalue > 0.001


def test_jumps_beside_a_diffusion():
    model = network(
        lambda x, p, t: [sde.Jump(0.8, {"N": sde.Normal(2, 0.5)})],
        lambda x, p, t: sde.Normal(x.N, 0.2),
        start=0,
        diffusion=lambda x, p, t: {"N": 0.3},
    )
    y, n = np.array([0.1, 2.4, 1.0, 6.5]), np.arange(15)[:, None]
    exact = np.log((stats.poisson.pmf(n, 0.8) * stats.norm.pdf(y, 2 * n, np.sqrt(0.13 + 0.25 * n))).sum(axis=0)).sum()
    assert_right(sde.Likelihood(model, table(ID=range(4), TIME=1, DV=y)).marginal(seed=1), exact)


def test_a_dose_adds_whole_numbers_that_then_decay():
    model = network(lambda x, p, t: [sde.Jump(x.N, {"N": -1})], start=0)
    drawn = sde.simulate(model, table(TIME=[1, 1.5], AMT=[6, 0], DV=NAN), replicates=5000, seed=1)["N"].to_numpy(int)
    assert stats.chisquare(np.bincount(drawn), 5000 * stats.binom.pmf(range(7), 6, np.exp(-0.5))).pvalue > 0.001


@pytest.mark.long
def test_the_residuals_of_a_network_are_uniform():
    model, design = (
        network(**CROWDED),
        pd.DataFrame({"ID": np.repeat(range(50), 4), "TIME": [1, 2, 3, 4] * 50, "DV": NAN}),
    )
    drawn = sde.simulate(model, sde.read_data(design), seed=1)
    lik = sde.Likelihood(model, sde.read_data(design.assign(DV=drawn["DV"])))
    assert sde.residuals(lik, seed=1).p_values.min() > 0.01
    assert sde.residuals(lik, {"arrive": 6}, seed=1).p_values["uniformity"] < 1e-3


@pytest.mark.parametrize("inner", [sde.inner.Guided(8, 0.1), sde.inner.Grid(50), sde.inner.Laplace(0.1)], ids=repr)
def test_a_method_that_cannot_follow_jumps_says_so(inner):
    with pytest.raises(sde.ModelError, match=r"cannot follow jumps.*Bootstrap"):
        sde.Likelihood(network(**CROWDED), table(TIME=[1], DV=[2]), inner)


def test_the_kalman_filter_owns_up_to_its_approximation():
    result = sde.Likelihood(network(**CROWDED), table(TIME=[1], DV=[2]), sde.inner.Kalman()).marginal()
    assert "linearising the model and its jumps" in result.leaves_out


def test_a_negative_rate_is_named():
    model = network(lambda x, p, t: [sde.Jump(1 - p.z, {"N": 1})])
    with pytest.raises((sde.ModelError, sde.DataError), match=r"(?s)Subject b, row 1.*rate.*negative"):
        sde.Likelihood(model, table(ID=["a", "b"], TIME=1, DV=2, z=[0, 3])).marginal(seed=1)


def test_a_network_that_explodes_is_named():
    model = network(lambda x, p, t: [sde.Jump(x.N**2, {"N": 1})], start=20)
    result = sde.Likelihood(model, table(TIME=[5], DV=[2])).marginal(seed=1)
    assert result.value == -np.inf
    assert re.match("Subject 1, row 0.*N was not finite.*explode", result.warnings[0])


def test_a_checkpoint_tells_these_models_apart():
    models = [
        network(lambda x, p, t: [sde.Jump(1, {"N": 1})]),
        network(lambda x, p, t: [sde.Jump(1, {"N": 1})], accumulate=["N"]),
        network(lambda x, p, t: [sde.Jump(1, {"N": sde.Poisson(1)})]),
        network(lambda x, p, t: [sde.Jump(1, {"N": sde.Normal(1, 1)})]),
        network(None, drift=lambda x, p, t: {"N": 1}, diffusion=lambda x, p, t: {"N": 1}),
    ]
    assert len({*map(digest, models)}) == len(models)
