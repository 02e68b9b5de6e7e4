"""The sampler against posteriors known from dense normal densities and plain grids."""

import itertools

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln, softmax

import sdepf as sde
from sdepf.sampling import SamplingWarning, sample
from sdepf.sampling.moves import candidates, choose
from sdepf.sampling.priors import Prior
from sdepf.sampling.report import longest_stick

from . import exact, maxima, models
from .nonlinear import Case

pytestmark = pytest.mark.filterwarnings("ignore::sdepf.sampling.SamplingWarning")
TIMES = np.array([0.5, 1.0, 2.0, 2.5])
SEEN = np.array([[0.6, 1.1, 0.2, -0.4], [-0.3, -1.2, -1.5, -0.9], [0.2, -0.1, 0.4, 0.1]])


def three_series():
    return models.table(np.tile(TIMES, 3), SEEN.ravel(), np.repeat(["c", "a", "b"], 4))


def assert_moments(draws, mean, sd, most_error=0.08):
    """Mean and SD within four Monte Carlo errors, which must be a small share of the SD."""
    draws = np.asarray(draws)
    # To first order, the error of an SD is that of the mean of these squares.
    for values, truth in ((draws, mean), ((draws - mean) ** 2 / (2 * sd), sd / 2)):
        found, error = values.mean(), values.std() / np.sqrt(az.ess(values, method="mean"))
        assert error < most_error * sd
        assert abs(found - truth) < 4 * error


def moments(weights, means, variances=0.0):
    mean = (weights * means).sum()
    return mean, np.sqrt((weights * (variances + (means - mean) ** 2)).sum())


@pytest.mark.long
@pytest.mark.parametrize("omega_scale", [5.0, 0.01])
def test_a_linear_gaussian_posterior_whether_omega_is_large_or_small(omega_scale):
    rows = sde.datasets.ovary().observations.groupby("ID").head(12).iloc[:72]
    priors = dict.fromkeys(("b0", "b1"), stats.norm(0, 10)) | {"omega_b0": stats.halfnorm(scale=omega_scale)}
    fixed = {"b2": 0, "rate": 4.76, "s": 10.4, "a": 1.74}
    lik = sde.Likelihood(models.ovary(), sde.read_data(rows), threads=1)
    result = sample(lik, priors, fixed, draws=600, chains=2, seed=1, warmup=100)

    # Given omega, (b0, b1, the effects) and the data are jointly normal.
    t, y, own = rows["TIME"].to_numpy(), rows["DV"].to_numpy(), pd.get_dummies(rows["ID"]).to_numpy(float)
    noise = 10.4**2 / (2 * 4.76) * np.exp(-4.76 * abs(t[:, None] - t)) * (own @ own.T) + 1.74**2 * np.eye(len(t))
    design = np.column_stack([np.ones(len(t)), np.sin(2 * np.pi * t), own])
    omega = omega_scale * np.arange(0.01, 5, 0.02)
    spread = np.column_stack([np.full((len(omega), 2), 100), np.tile(omega[:, None] ** 2, own.shape[1])])
    across = spread[:, :, None] * design.T
    total = design @ across + noise
    weights = softmax(exact.normal_log_density(y, total) + priors["omega_b0"].logpdf(omega))
    gain = across @ np.linalg.inv(total)
    means, variances = gain @ y, spread - (gain * across).sum(axis=2)

    last = result["effects"]["b0"].sel(subject=rows["ID"].max())
    for draws, k in ((result["posterior"]["b0"], 0), (result["posterior"]["b1"], 1), (last, -1)):
        assert_moments(draws, *moments(weights, means[:, k], variances[:, k]))
    assert_moments(result["posterior"]["omega_b0"], *moments(weights, omega))
    assert result.attrs["step_bias"] == 0 and not result.attrs["leaves_out"]


@pytest.mark.long
def test_a_noisy_filter_leaves_the_target_exact():
    model = models.ou(effects={"k": sde.Effect(0.5)})
    lik = sde.Likelihood(model, three_series(), sde.inner.Bootstrap(8, dt=0.25), threads=1)
    priors = {"k": stats.lognorm(0.5), "a": stats.uniform(0.2, 1)}
    result = sample(lik, priors, ["s", "omega_k"], draws=1000, chains=2, seed=1, warmup=100, as_given=True)

    z, a = np.linspace(-5, 5, 41), np.arange(0.21, 1.2, 0.02)[:, None, None]
    k = np.exp(0.5 * z)[:, None]
    each = [np.exp(exact.euler_ou(TIMES, y, k * np.exp(0.5 * z), 1, a, 0.25)[0].sum(axis=0)) for y in SEEN]
    weights = np.prod([(f * stats.norm.pdf(z)).sum(axis=2, keepdims=True) for f in each], axis=0)
    weights *= stats.norm.pdf(z)[:, None] / (weights * stats.norm.pdf(z)[:, None]).sum()
    assert_moments(result["posterior"]["k"], *moments(weights, k))
    assert_moments(result["posterior"]["a"], *moments(weights, a))
    assert (result["sample_stats"]["particles"] == 8).all()
    assert np.isnan(result.attrs["step_bias"]) and result.attrs["leaves_out"] == "the time step"
    assert lik.conditional("a", seed=1).se > 0.15  # over 16 runs, so a single filter is far from exact


FILTER, KALMAN = sde.inner.Bootstrap(16, 0.25), sde.inner.Kalman()


@pytest.mark.parametrize(
    ("inner", "by_steps"),
    [
        (FILTER, True),
        (None, False),
        ({"a": FILTER, "b": KALMAN, "c": KALMAN}, True),
        ({"a": KALMAN, "b": FILTER, "c": FILTER}, False),
    ],
    ids=["filter", "exact", "filter among exact", "exact among filters"],
)
def test_paths_follow_the_joint_smoothing_distribution(inner, by_steps):
    lik = sde.Likelihood(models.ou(), three_series(), inner, threads=1)
    priors = {"a": stats.uniform(0.5, 1e-6)}
    result = sample(lik, priors, ["k", "s"], draws=700, chains=1, seed=1, warmup=0, paths=True, as_given=True)

    steps = np.arange(1, 11)
    loading = (0.5 * 0.75 ** (steps[:, None] - steps) * (steps[:, None] >= steps))[(TIMES * 4).astype(int) - 1]
    before = loading @ loading.T if by_steps else exact.ou_covariance(TIMES, 1, 1)
    gain = before @ np.linalg.inv(before + 0.25 * np.eye(4))
    paths = result["paths"]["X"]
    assert list(paths["ID"][4:8]) == ["a"] * 4 and list(paths["TIME"][4:8]) == list(TIMES)
    for contrast in np.array([[1, 0, 0, 0], [0, 0, 1, -1]]):
        sd = np.sqrt(contrast @ (before - gain @ before) @ contrast)
        assert_moments(paths.to_numpy()[..., 4:8] @ contrast, contrast @ gain @ SEEN[1], sd)


def test_a_subject_visits_both_modes_of_its_effect():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m**2, 0.3), parameters={"m": sde.real(0.2)}, effects={"m": sde.Effect(1)}
    )
    lik = sde.Likelihood(model, sde.read_data(pd.DataFrame({"ID": [1, 2], "DV": [2.0, 0.1]})), threads=1)
    prior = stats.norm(0.3, 0.1)
    result = sample(lik, {"m": prior}, "omega_m", draws=1500, chains=1, seed=1, warmup=50)

    m, b = np.linspace(-0.2, 0.8, 51)[:, None], np.linspace(-5, 5, 501)
    first, second = (stats.norm.pdf(y, (m + b) ** 2, 0.3) * stats.norm.pdf(b) for y in (2.0, 0.1))
    weights = first * second.sum(axis=1, keepdims=True) * prior.pdf(m)
    assert_moments(result["effects"]["m"][..., 0], *moments(weights / weights.sum(), b), most_error=0.12)
    assert_moments(result["posterior"]["m"], *moments(weights / weights.sum(), m))  # this one feels the prior


@pytest.mark.long
def test_effects_by_class_group_and_occasion():
    effects = [sde.Discrete([0, 2]), sde.Effect(0.5), sde.Effect(0.3, within="OCC"), sde.Effect(1, shared_by="SITE")]
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m, 0.4), parameters={"m": sde.real(0)}, effects={"m": effects}
    )
    y, subject = np.array([0.1, 0.5, 2.2, 2.9, 1.4, 0.9, -1.5, -0.8, 0.9, 1.3]), np.repeat(np.arange(5), 2)
    frame = pd.DataFrame({"ID": subject, "DV": y, "OCC": [1, 2] * 5, "SITE": np.where(subject < 3, "z", "a")})
    priors = {"m": stats.norm(0, 1), "omega_m_SITE": stats.halfnorm(), "prob_m_2": stats.beta(2, 2)}
    lik = sde.Likelihood(model, sde.read_data(frame), threads=1)
    result = sample(lik, priors, ["omega_m", "omega_m_OCC"], draws=1000, chains=1, seed=1, warmup=100)

    # Given the classes and the sites' omega, the data are normal; given the classes, the probability is beta.
    classes, omega = np.array(list(itertools.product([0, 1], repeat=5))), np.arange(0.01, 5, 0.02)[:, None]
    same, site = subject[:, None] == subject, (subject[:, None] < 3) == (subject < 3)
    total = 1 + omega[..., None, None] ** 2 * site + 0.25 * same + (0.09 + 0.16) * np.eye(10)
    residual, high = y - 2 * classes[:, subject], 2 + classes.sum(axis=1)
    weights = softmax(exact.normal_log_density(residual, total) + stats.halfnorm.logpdf(omega) + betaln(high, 9 - high))
    gain = np.linalg.inv(total).sum(axis=-1)
    posterior, chance = result["posterior"], stats.beta(high, 9 - high)
    assert_moments(posterior["m"], *moments(weights, (gain * residual).sum(axis=-1), 1 - gain.sum(axis=-1)), 0.1)
    assert_moments(posterior["omega_m_SITE"], *moments(weights, omega), 0.1)
    assert_moments(posterior["prob_m_2"], *moments(weights, chance.mean(), chance.var()), 0.1)
    assert_moments(result["effects"]["m_class"][..., 2], *moments(weights, 2 * classes[:, 2]), 0.15)


def test_defaults_report_their_step_bias_and_short_chains_are_warned_of():
    lik = sde.Likelihood(models.logistic(r=0.2), models.workload("logistic", 2))
    priors = {"r": stats.lognorm(0.3, scale=0.8), "s": stats.halfnorm(scale=0.3)}
    with pytest.warns(SamplingWarning) as caught:
        result = sample(lik, priors, ["K", "a", "omega_r"], draws=12, chains=2, warmup=10, seed=1)
    assert any("effective sample size is under 400 for r" in str(each.message) for each in caught)
    assert "effective sample size" in result.attrs["warnings"]
    assert 0 < result.attrs["step_bias"] <= lik.tolerance and not result.attrs["leaves_out"]
    assert dict(result["posterior"].sizes) == {"chain": 2, "draw": 12}
    assert (result["sample_stats"]["particles"] > 0).all()


def test_the_order_of_subjects_and_the_threads_change_no_draw():
    def draws(data, threads):
        lik = sde.Likelihood(
            models.ou(effects={"k": sde.Effect(0.5)}), data, sde.inner.Guided(2, 0.25), None, 1, threads
        )
        result = sample(lik, {"k": stats.lognorm(0.5)}, ["s", "a", "omega_k"], 10, 2, 3, warmup=10, as_given=True)
        return result["effects"]["k"].sel(subject=["a", "b", "c"]).to_numpy()

    reordered = sde.read_data(three_series().observations.sort_values(["ID", "TIME"]))
    assert np.array_equal(draws(three_series(), 1), draws(reordered, 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fixed": ["s"]}, "no prior for a"),
        ({"fixed": ["k", "s", "a"]}, "Both `priors` and `fixed` name k"),
        ({"fixed": ["S", "a"]}, "Did you mean 's'"),
        ({"priors": {"k": stats.gamma}}, "one continuous"),
        ({"priors": {"k": stats.poisson(3)}}, "one continuous"),
        ({"priors": {"k": stats.norm([1, 2], 1)}}, "one continuous"),
        ({"priors": {"k": stats.norm(0, -1)}}, "rejects the arguments"),
        ({"priors": {"k": stats.uniform(-2, 1)}}, "no mass"),
        ({"priors": [stats.norm()]}, "by name"),
        ({"fixed": {"s": 0, "a": 0}}, "likelihood of subject . is zero"),
        ({"draws": 0}, "draws must be"),
        ({"draws": 10**7, "chains": 100}, "the limit is"),
        ({"executor": 4}, "concurrent.futures.Executor"),
    ],
)
def test_bad_input(changes, message):
    lik = sde.Likelihood(models.ou(), three_series(), sde.inner.Kalman(0.25, "euler"))
    with pytest.raises(ValueError, match=message):
        sample(lik, **{"priors": {"k": stats.lognorm(1)}, "fixed": ["s", "a"]} | changes)


@pytest.mark.parametrize(
    ("name", "prior", "mass"),
    [
        ("rate", stats.norm(1, 2), stats.norm.cdf(0.5)),
        ("rate", stats.uniform(20, 5), 1),
        ("b0", stats.norm(100, 30), 1),
        ("b0", stats.weibull_max(2, loc=3), 1),
    ],
)
def test_coordinates_keep_the_priors_mass(name, prior, mass):
    study = sde.Likelihood(*models.case("ovary_ou_noise")).study
    space = Prior(study, {name: prior}, set(study.model.population.names) - {name}, None)
    assert np.exp(space.at(np.arange(-30, 30, 0.01)[:, None])[1]).sum() * 0.01 == pytest.approx(mass, abs=1e-6)
    assert np.isfinite(space.at(space.starts())[1]).all()


@given(st.floats(0.05, 1), st.integers(1, 8), st.integers(1, 3))
def test_a_move_keeps_its_target(step, count, dim):
    rng, points = np.random.default_rng(5), 3000
    x = rng.exponential(size=(points, dim))
    for _ in range(3):
        offers = candidates(x, step, count, rng)
        chosen, _ = choose(offers, np.where(offers > 0, -offers, -np.inf).sum(axis=2), rng)
        x = offers[np.arange(points), chosen]
    assert chosen.any()
    assert stats.kstest(x[:, 0], "expon").pvalue > 1e-5


@given(st.lists(st.booleans(), min_size=1))
def test_the_longest_stick(accepted):
    runs = "".join("y" if each else "n" for each in accepted).split("y")
    assert longest_stick(np.array([accepted])) == max(map(len, runs))


def test_chains_start_at_each_mode_so_that_r_hat_can_tell():
    model = sde.Model(observe=lambda x, p, t: sde.Normal(p.m**2, 0.1), parameters={"m": sde.real(1)})
    lik = sde.Likelihood(model, models.table(range(4), [4.0, 4.1, 3.9, 4.05]), threads=1)
    with pytest.warns(SamplingWarning, match="R-hat"):
        draws = sample(lik, {"m": stats.norm(0, 3)}, draws=30, warmup=5, seed=1)["posterior"]["m"].to_numpy()
    assert set(np.round(draws[:, 0])) == {-2, 2}
    one_sided = sample(lik, {"m": stats.norm(2, 0.7)}, draws=30, warmup=5, seed=1)["posterior"]["m"]
    assert (one_sided > 0).all()


@pytest.mark.long
def test_the_posterior_of_a_double_well_which_the_pilot_misreads():
    case = Case(20)
    [(problem, y, ends)], priors = case.problems, {"s1": stats.lognorm(0.5, scale=0.6), "c1": stats.norm(0, 0.5)}
    fixed = {name: value for name, value in case.theta.items() if name not in priors}
    result = sample(sde.Likelihood(case.model, case.data), priors, fixed, draws=900, chains=2, seed=1)

    f, own = maxima.likelihood_of(problem, y, maxima.Grid(ends[1], 129, 9)), problem.theta
    s, c = np.meshgrid(np.arange(0.18, 1.2, 0.06), np.arange(-1.3, 0.7, 0.12))
    logs = np.vectorize(lambda s, c: f(np.array([own["k"], c, s**2, own["a"] ** 2, own["omega_c"] ** 2])))(s, c)
    weights = softmax(logs + priors["s1"].logpdf(s) + priors["c1"].logpdf(c))
    assert_moments(result["posterior"]["s1"], *moments(weights, s))
    assert_moments(result["posterior"]["c1"], *moments(weights, c))
