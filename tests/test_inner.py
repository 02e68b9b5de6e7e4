"""The inner level: filters against Kalman filters, grids and closed forms."""

import numpy as np
import pytest
from scipy import stats

import sdepf as sde
from sdepf.inner import Bootstrap, Guided, Kalman

from . import exact, models

T, Y = np.array([0, 0.4, 0.4, 1.1, 2, 3.5]), np.array([0.2, -0.5, -0.3, 0.9, 1.4, -0.2])
INCREMENTS, MEANS = exact.euler_ou(T, Y, 1, 1, 0.3, 0.25)


@pytest.mark.parametrize("resampling", [*({"resample_below": each} for each in (0, 0.5, 1)), {"ordered": True}])
def test_the_bootstrap_filter_is_unbiased_with_few_particles(resampling):
    copies = 3000
    data = models.table(np.tile(T, copies), np.tile(Y, copies), np.repeat(np.arange(copies), len(T)))
    values = sde.Likelihood(models.ou(), data, Bootstrap(13, 0.25, **resampling)).marginal(seed=1).by_subject["value"]
    ratio = np.exp(values - INCREMENTS.sum())
    assert abs(ratio.mean() - 1) < 4 * stats.sem(ratio) < 0.12
    assert INCREMENTS.sum() - values.mean() > 4 * stats.sem(values)  # whereas the mean of logs is too low


@pytest.mark.parametrize("inner", [Kalman(0.25, "euler"), Guided(1, 0.25), Guided(67, 0.25)])
def test_one_guided_particle_is_exact_for_a_linear_model(inner):
    result = sde.Likelihood(models.ou(), models.table(T, Y), inner).conditional(1, seed=1)
    assert result.value == pytest.approx(INCREMENTS.sum(), abs=1e-9)


@pytest.mark.parametrize("inner", [Kalman(0.25, "euler"), Bootstrap(5000, 0.25), Guided(2000, 0.25)])
def test_steps_hold_the_filtered_course(inner):
    steps = sde.Likelihood(models.ou(), models.table(T, Y), inner).conditional("1", seed=1).steps
    np.testing.assert_array_equal(steps[["TIME", "DV"]], np.column_stack([T, Y]))
    np.testing.assert_allclose(steps["increment"], INCREMENTS, atol=0.04)
    np.testing.assert_allclose(steps["X_mean"], MEANS, atol=0.015)
    width = 2 * stats.norm.ppf(0.95) * 0.2741  # the last filtered SD, from the Kalman recursion
    assert steps["X_q95"].iloc[-1] - steps["X_q05"].iloc[-1] == pytest.approx(width, abs=0.03)
    np.testing.assert_allclose(steps["fitted_q95"], steps["X_q95"], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "inner", "theta", "truth"),
    [
        ("logistic", Bootstrap(16384, 0.05), {}, -17.757),
        ("logistic", Bootstrap(16384, 0.5), {}, -19.661),
        ("pk", Bootstrap(8192, 0.05), {}, -11.266),
        ("logistic", Guided(64, 0.05), {}, -17.757),
        ("logistic", Guided(128, 0.05), {"a": 0.02}, -25.233),
        ("logistic", Guided(128, 0.05, resample_below=1), {"a": 0.02}, -25.233),
        ("pk", Guided(64, 0.05), {}, -11.266),
    ],
)
def test_nonlinear_workloads_match_a_grid_filter(name, inner, theta, truth):
    lik = sde.Likelihood(getattr(models, name)(), models.workload(name), inner)
    models.assert_close(lik.marginal(theta, seed=1), truth, 0.05, slack=0.002)


def test_opposite_guided_particles_are_unbiased_and_vary_less_than_independent_ones():
    model = sde.Model(
        ["X"],
        diffusion=lambda x, p, t: {"X": 0.2 * x.X},
        initial=lambda p: {"X": 1},
        observe=lambda x, p, t: sde.LogNormal(np.log(x.X), 0.2),
    )
    times, y, copies = np.array([1.0, 2, 3]), np.array([1.2, 0.9, 1.3]), 2000
    logs = stats.multivariate_normal(-0.02 * times, 0.04 * (np.minimum.outer(times, times) + np.eye(3)))
    truth = logs.logpdf(np.log(y)) - np.log(y).sum()
    data = models.table(np.tile(times, copies), np.tile(y, copies), np.repeat(np.arange(copies), 3))
    single, paired = (
        np.exp(sde.Likelihood(model, data, Guided(size, 0.05, "rk4")).marginal(seed=1).by_subject["value"] - truth)
        for size in (1, 2)
    )
    assert abs(paired.mean() - 1) < 4 * stats.sem(paired) < 0.01
    assert paired.var() < single.var() / 4  # independent ones would give a half


def test_a_poor_guide_is_still_unbiased():
    model, data = models.ou(lambda x, p, t: sde.Normal(np.sin(2 * x.X) + x.X, 0.7)), models.table(T, Y)
    reference = sde.Likelihood(model, data, Bootstrap(100_000, 0.25)).marginal(seed=1)
    guided = sde.Likelihood(model, data, Guided(20_000, 0.25)).marginal(seed=1)
    assert reference.se < 0.005
    models.assert_close(guided, reference.value, 0.05, slack=4 * reference.se)


@pytest.mark.parametrize("inner", [Kalman(0.01), Guided(1, 0.01, "heun"), Bootstrap(20_000, 0.02, "heun")])
def test_shared_noise_a_random_start_and_two_outputs(inner):
    model = sde.Model(
        ["u", "v"],
        diffusion=lambda x, p, t: {"u": {"w": 1.0}, "v": {"w": -0.8, "own": 0.3}},
        initial=lambda p: {"u": sde.Normal(1, 0.5)},
        observe=lambda x, p, t: {"first": sde.Normal(x.u, 0.4), 2: sde.LogNormal(x.v, 0.5)},
    )
    data = models.table([1, 1, 2], [1.6, 0.7, 1.2], DVID=["first", "2", "2"])
    covariance = np.array([[1.25 + 0.16, -0.8, -0.8], [-0.8, 0.73 + 0.25, 0.73], [-0.8, 0.73, 1.46 + 0.25]])
    truth = stats.multivariate_normal([1, 0, 0], covariance).logpdf([1.6, np.log(0.7), np.log(1.2)]) - np.log(0.7 * 1.2)
    models.assert_close(sde.Likelihood(model, data, inner).marginal(seed=1), truth, 0.01, slack=1e-8)


def geometric(observe):
    return sde.Model(
        ["X"],
        drift=lambda x, p, t: {"X": 0.4 * x.X},
        diffusion=lambda x, p, t: {"X": 0.3 * x.X},
        initial=lambda p: {"X": 1},
        observe=observe,
    )


@pytest.mark.parametrize(("scheme", "order"), [("euler", 1), ("heun", 2), ("rk4", 2)])
def test_weak_order_with_additive_noise(scheme, order):
    t = np.array([1.0, 2, 3])
    truth = exact.normal_log_density(Y[3:], exact.ou_covariance(t, 1.0, 1) + 0.09 * np.eye(3))
    errors = [
        sde.Likelihood(models.ou(), models.table(t, Y[3:]), Guided(1, dt, scheme)).marginal(seed=1).value - truth
        for dt in (1 / 32, 1 / 64)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.1)


def test_rk4_is_of_second_order_with_multiplicative_noise_and_heun_is_not():
    y = np.array([2.9, 9.0])  # far enough out for the bias to stand clear of the noise
    truth = stats.lognorm.logpdf(y / [1, y[0]], 0.3, scale=np.exp(0.4 - 0.045)).sum() - np.log(y[0])
    model, data = geometric(lambda x, p, t: sde.Exact(x.X)), models.table([1, 2], y)

    def error(scheme, dt):
        result = sde.Likelihood(model, data, Guided(65_536, dt, scheme)).marginal(seed=1)
        assert result.se < 0.001
        return result.value - truth

    assert np.log2(error("rk4", 1 / 4) / error("rk4", 1 / 8)) == pytest.approx(2, abs=0.15)
    assert np.log2(error("heun", 1 / 8) / error("heun", 1 / 16)) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("dt", [0.1, 0.001])
def test_exact_observations_keep_their_weights_as_the_step_shrinks(dt):
    lik = sde.Likelihood(
        geometric(lambda x, p, t: sde.Exact(x.X)),
        models.table([0, 1, 1, 2], [1, 1.5, 1.5, 2.2]),
        Guided(64, dt, "rk4"),
    )
    truth = stats.lognorm.logpdf([1.5, 2.2 / 1.5], 0.3, scale=np.exp(0.4 - 0.045)).sum() - np.log(1.5)
    models.assert_close(lik.marginal(seed=1), truth, 0.01, slack=0.003)


@pytest.mark.parametrize("outputs", ["uvuv", "uuuu"])
def test_some_or_all_states_observed_exactly(outputs):
    model = sde.Model(
        ["u", "v"],
        drift=lambda x, p, t: {"u": x.v},
        diffusion=lambda x, p, t: {"u": 0.5, "v": 1},
        observe=lambda x, p, t: {"u": sde.Exact(x.u), "v": sde.Exact(x.v)},
    )
    t, y = np.array([1.0, 1, 2, 2] if "v" in outputs else [1.0, 2, 3, 4]), np.array([0.3, 0.8, 1.5, 0.4])
    s, u = np.minimum.outer(t, t), np.array([each == "u" for each in outputs])
    cross = s * t[:, None] - s**2 / 2  # of the integral at the row's time with v at the column's
    both = s**2 * (3 * np.maximum.outer(t, t) - s) / 6 + 0.25 * s
    covariance = np.select([np.outer(u, u), np.outer(u, ~u), np.outer(~u, u)], [both, cross, cross.T], s)
    result = sde.Likelihood(model, models.table(t, y, DVID=list(outputs)), Guided(4, 0.005, "heun")).marginal(seed=1)
    models.assert_close(result, exact.normal_log_density(y, covariance), 1e-4, slack=1e-3)


def test_unsound_pairings_are_refused_with_the_reason():
    data = models.table([1], [1])
    with pytest.raises(sde.ModelError, match=r"Use sde\.inner\.Guided"):
        sde.Likelihood(models.ou(lambda x, p, t: sde.Exact(x.X)), data, Bootstrap(8, 0.1)).marginal()
    smooth = sde.Model(
        ["u", "v"],
        drift=lambda x, p, t: {"u": x.v},
        diffusion=lambda x, p, t: {"v": 1},
        observe=lambda x, p, t: sde.Exact(x.u),
    )
    with pytest.raises(sde.ModelError, match="no noise moves"):
        sde.Likelihood(smooth, data, Guided(8, 0.1)).marginal()


def test_lost_particles_get_weight_zero_and_are_counted():
    # After one step, a particle below 0 takes the root of a negative; the others are untouched.
    model = sde.Model(
        ["X", "root"],
        drift=lambda x, p, t: {"root": np.sqrt(x.X)},
        initial=lambda p: {"X": sde.Normal(1, 1)},
        observe=lambda x, p, t: sde.Normal(0, 1),
    )
    result = sde.Likelihood(model, models.table([1, 2], [0, 0]), Bootstrap(10_000, 1)).marginal(seed=1)
    models.assert_close(result, 2 * stats.norm.logpdf(0) + stats.norm.logcdf(1), 0.003)
    assert result.lost == pytest.approx(160_000 * stats.norm.sf(1), abs=4 * 147)
    assert "domain" in result.warnings[0]


@pytest.mark.parametrize("inner", [Bootstrap(64, 0.1), Guided(4, 0.1), Kalman(0.1), None])
def test_zero_likelihood_names_the_subject_and_the_row(inner):
    model = models.ou(lambda x, p, t: sde.Normal(x.X + np.log(5 - t), p.a))
    result = sde.Likelihood(model, models.table([1, 1, 6, 7], 1.0, ["fine", "bad", "bad", "bad"]), inner).marginal(
        seed=1
    )
    assert result.value == result.by_subject.at["bad", "value"] == -np.inf
    assert np.isfinite(result.by_subject.at["fine", "value"])
    assert result.warnings[0].startswith("Subject bad, row 2 (time 6): the likelihood is zero")


def test_gaps_are_cut_into_equal_steps_without_rounding_errors():
    def steps(times, **stepping):
        return sde.Likelihood(models.ou(), models.table(times, 0.0), Kalman(**stepping)).marginal().cost

    assert steps([0.1 + 0.2], dt=0.1) == 3
    assert steps([0.31, 0.32], dt=0.1, substeps=2) == 2 * (4 + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bootstrap(0, 0.1), "particles must be"),
        (lambda: Bootstrap(1e12, 0.1), "particles must be"),
        (lambda: Bootstrap(8, -1), "dt must be"),
        (lambda: Guided(8, 0.1, "milstein"), "'euler', 'heun', 'rk4'"),
        (lambda: Bootstrap(8, 1e-12), "Subject 1 would need .* steps"),
        (lambda: Guided(8, 1e-6), "GB for its guide"),
        (lambda: Bootstrap, "one from sde.inner"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        sde.Likelihood(models.ou(), models.table(T, Y), make()).marginal()
