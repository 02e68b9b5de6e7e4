"""Fits against exact maximum-likelihood estimates."""

import numpy as np
import pytest
from scipy import optimize

import sdepf as sde
from sdepf.fitting import secants
from sdepf.inner import Bootstrap, Kalman
from sdepf.outer import AdaptiveGaussHermite, Sobol
from sdepf.tuning import Goal

from . import exact, models


def assert_matches(fit, name, within=0.25):
    estimates, se = models.exact(name, "estimates"), models.exact(name, "se")
    assert fit.converged
    assert fit.boundary == list(estimates.index[estimates == 0])
    assert (abs(fit.estimates - estimates)[se.index] < within * se).all()
    assert (abs(fit.se / se - 1)[se.index] < 0.2).all()
    assert (fit.mc_se[se.index] < 0.1 * se).all()


def start(name, *factors):
    estimates = models.exact(name, "estimates").replace(0, 0.2)
    return estimates * np.resize(factors, len(estimates))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "dt", "as_given"),
    [("soybean_gompertz", 0.875, False), ("ovary_ou_noise", 0.01, True), ("theoph", 0.05, True)],
)
def test_particle_fits_from_thirty_percent_off(name, dt, as_given):
    """The last two models are linear, so unless kept `as_given` their searches would run no particles."""
    lik = sde.Likelihood(*models.case(name), Bootstrap(32, dt, "heun"), Sobol(128))
    assert all(inner.has_particles for inner in lik.plan(lik.study.theta(None), Goal.SEARCH, as_given).inners.values())
    assert_matches(sde.fit(lik, start(name, 1.3, 0.7), seed=1, as_given=as_given), name)


@pytest.mark.long
@pytest.mark.parametrize("factors", [(1 / 3,), (3, 1 / 3)], ids=["low", "mixed"])
@pytest.mark.parametrize("name", models.CASES)
def test_default_fits_from_three_times_off(name, factors):
    fit = sde.fit(sde.Likelihood(*models.case(name)), start(name, *factors), seed=1)
    assert_matches(fit, name, 0.25 if fit.loglik.step_bias else 0.1)
    models.assert_close(fit.loglik, models.EXACT[name]["loglik"], 0.1, slack=fit.loglik.step_bias + 0.02)


def test_the_bootstrap_filters_own_score_and_curvature():
    """Against the maximum of the Euler chain's likelihood, and the Monte Carlo errors against their spread."""
    t = np.arange(1, 7) / 2
    data = sde.read_data(
        sde.simulate(models.ou(), models.table(np.tile(t, 15), np.nan, np.repeat(range(15), 6)), {"a": 0.6}, seed=1)
    )
    y = data.observations["DV"].to_numpy().reshape(15, 6)

    def minus(log_theta):
        k, s = np.exp(log_theta)
        return -sum(exact.euler_ou(t, each, k, s, 0.6, 0.25)[0].sum() for each in y)

    top = optimize.minimize(minus, [0, 0]).x
    se = np.exp(top) * np.sqrt(np.diag(np.linalg.inv(exact.hessian(minus, top))))

    lik = sde.Likelihood(models.ou(), data, Bootstrap(64, 0.25))
    fits = [sde.fit(lik, fixed={"a": 0.6}, seed=seed, as_given=True) for seed in range(20)]
    errors = np.array([(each.estimates[["k", "s"]] - np.exp(top)) / each.mc_se[["k", "s"]] for each in fits])
    assert all(each.converged for each in fits)
    assert 0.6 < np.sqrt(np.mean(errors**2)) < 1.6
    np.testing.assert_allclose(np.mean([each.se[["k", "s"]] for each in fits], axis=0), se, rtol=0.05)


def one_compartment(parameters=(), **changes):
    arguments = {
        "states": ["A", "C"],
        "drift": lambda x, p, t: {"A": -p.ka * x.A, "C": (p.ka * x.A - p.CL * x.C) / p.V},
        "observe": lambda x, p, t: sde.Normal(x.C, p.a),
        "parameters": {name: sde.positive(value) for name, value in {"ka": 1.5, "CL": 2.8, "V": 32, "a": 0.6}.items()}
        | dict(parameters),
        "effects": {"ka": sde.Effect(0.6), "CL": sde.Effect(0.25), "V": sde.Effect(0.15)},
    }
    return sde.Likelihood(sde.Model(**arguments | changes), sde.datasets.theophylline())


def test_fixed_parameters_and_the_summary():
    lik = sde.Likelihood(*models.case("theoph"), Kalman(), AdaptiveGaussHermite(5))
    fit = sde.fit(lik, {"ka": 1.58297}, fixed=["ka"])
    assert fit.estimates["ka"] == 1.58297
    assert np.isnan(fit.se[["ka", "s"]]).all()
    assert (fit.mc_se.dropna() == 0).all()
    assert fit.aic == pytest.approx(2 * 7 + 2 * 180.350, abs=0.03)
    assert fit.effects.shape == (12, 3)
    assert all(text in str(fit) for text in ("converged", "fixed", "on the boundary", "AIC"))


def test_an_sd_of_an_effect_on_the_boundary():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m, p.a),
        parameters={"m": sde.real(0), "a": sde.positive(2)},
        effects={"m": sde.Effect(1)},
    )
    y = np.array([1, 3, 3.1, 0.9, 2.5, 1.6, 0.2, 3.9])  # the subjects differ less than chance would have it
    fit = sde.fit(sde.Likelihood(model, models.table(0, y, np.repeat(range(4), 2))), seed=1)
    assert (fit.converged, fit.boundary) == (True, ["omega_m"])
    np.testing.assert_allclose(fit.estimates, [y.mean(), y.std(), 0], atol=0.01)


def test_a_tiny_start_does_not_trap_an_sd_at_zero():
    fit = sde.fit(sde.Likelihood(*models.case("ovary_ou_noise")), {"omega_b0": 1e-4}, seed=1)
    assert_matches(fit, "ovary_ou_noise")


def test_the_flat_stretch_beside_zero_is_not_taken_for_a_maximum():
    fit = sde.fit(sde.Likelihood(*models.case("orange_sde")), start("orange_sde", 1 / 3, 3, 3, 1 / 3), seed=6)
    assert_matches(fit, "orange_sde")


def test_correlations_inside_their_range():
    model = sde.Model(
        observe=lambda x, p, t: {k: sde.Normal(p[name], 0.2) for k, name in enumerate("uvw")},
        parameters=dict.fromkeys("uvw", sde.real(0)),
        effects=dict.fromkeys("uvw", sde.Effect(1)),
        correlated=[("u", "v", "w")],
    )
    y = np.random.default_rng(1).multivariate_normal([1, 2, 3], [[1, 0.5, -0.3], [0.5, 1, 0.3], [-0.3, 0.3, 1]], 60)
    data = models.table(0, y.ravel(), np.repeat(range(60), 3), DVID=np.tile(range(3), 60))
    fit = sde.fit(sde.Likelihood(model, data, outer=sde.outer.Laplace()))
    covariance = np.cov(y.T, ddof=0) - 0.04 * np.eye(3)
    sd = np.sqrt(np.diag(covariance))
    correlations = (covariance / np.outer(sd, sd))[np.triu_indices(3, 1)]
    np.testing.assert_allclose(fit.estimates, [*y.mean(axis=0), *sd, *correlations], atol=1e-3)
    np.testing.assert_allclose(fit.se[-3:], (1 - correlations**2) / np.sqrt(60), rtol=0.12)


def test_a_singular_block_of_correlations_is_a_boundary():
    fit = sde.fit(one_compartment(correlated=[("ka", "CL", "V")]), seed=1)
    assert (fit.converged, fit.boundary) == (True, ["corr_CL_V"])
    a, b, c = fit.estimates[-3:]
    assert np.linalg.det([[1, a, b], [a, 1, c], [b, c, 1]]) == pytest.approx(0, abs=1e-9)


def test_parameters_that_the_data_cannot_tell_apart_are_not_converged():
    fit = sde.fit(one_compartment({"F": sde.fraction(0.8)}, doses=lambda p: {1: sde.Dose("A", p.F)}), seed=1)
    assert not fit.converged
    assert "flat along CL, V, F" in fit.warnings[0]
    assert np.isnan(fit.se[["CL", "V", "F"]]).all()
    assert "NOT CONVERGED" in str(fit)


def test_a_parameter_switched_off_by_a_boundary():
    fit = sde.fit(sde.Likelihood(models.pk(0, ka=0.6, CL=0.3, V=0.15), sde.datasets.theophylline()), seed=1)
    assert (fit.converged, fit.boundary, fit.notes["rate"]) == (True, ["s"], "has no effect here")


def test_a_fit_that_runs_out_of_work_is_not_converged():
    lik = sde.Likelihood(*models.case("ovary_ou_noise"), Bootstrap(8, 0.05), Sobol(16), cost_limit=1e5)
    assert not sde.fit(lik, start("ovary_ou_noise", 2), seed=1, as_given=True).converged


def test_a_seed_gives_the_same_fit_on_any_threads(capsys):
    one, two = (
        sde.fit(sde.Likelihood(*models.case("orange_sde"), threads=threads), seed=1, progress=threads == 2)
        for threads in (1, 2)
    )
    assert one.table.equals(two.table)
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"fixed": ["K"]}, "`fixed` names 'K'"),
        ({}, {"start": {"s": 0}}, "'s' starts at 0"),
        ({"drift": None}, {}, "No function of the model uses k"),
        (
            {"observe": lambda x, p, t: sde.Normal(x.X + np.log(p.a - 1), p.a)},
            {},
            "cannot start.*Subject 1, row 0",
        ),
    ],
)
def test_a_fit_that_cannot_start(changes, options, message):
    with pytest.raises(sde.ModelError, match=message):
        sde.fit(sde.Likelihood(models.ou(**changes), models.table([1, 2], [0.5, 1])), **options)


def test_a_level_top_gets_the_curvature_of_its_shoulders():
    """Near ka = ke the two rates can be swapped, so the likelihood is quartic across that line, with no curvature."""
    along, across = np.array([[1, 1], [1, -1]]) / np.sqrt(2)

    def slope(x):
        return -(x @ along) * along - 0.01 * (x @ across) ** 3 * across, np.full((1, 2), 1e-3)

    information, noise = np.outer(along, along), np.full((1, 1, 1), 0.01) * np.eye(2)
    [axis] = secants.unclear_axes(information, noise)
    mended, _ = secants.with_secants(information, noise, [secants.secant_along(axis, slope)])
    assert along @ mended @ along == pytest.approx(1)
    fall_at_one_se = 0.01 / 4 / (across @ mended @ across) ** 2
    assert 0.125 < fall_at_one_se < 1
    assert secants.secant_along(across, lambda x: (-(x @ along) * along, np.zeros((1, 2)))) is None


def test_a_divisor_crosses_zero_where_that_is_no_pole():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(np.expm1(p.c * t) / p.c, 0.01), parameters={"c": sde.real(0.5)}
    )
    t = np.arange(1.0, 6)
    fit = sde.fit(sde.Likelihood(model, models.table(t, np.expm1(-0.4 * t) / -0.4)), seed=1)
    assert fit.converged
    assert fit.estimates["c"] == pytest.approx(-0.4, abs=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("seed", [2, 3])
def test_a_long_step_does_not_leap_over_a_pole(seed):
    """The drift divides by the asymptote, a real number that a whole Newton step would take past 0."""
    start = models.exact("orange_sde", "estimates") * [3, 1 / 3, 1 / 3, 1 / 3]
    assert_matches(sde.fit(sde.Likelihood(*models.case("orange_sde")), start, seed=seed), "orange_sde")
