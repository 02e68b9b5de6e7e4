"""Switches, pulses, stiffness, steady states and large models, each against an answer found another way."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, interpolate, linalg, optimize, special, stats

import sdepf as sde
from sdepf.codegen import SCHEMES, compiler
from sdepf.codegen.symbols import LAST, STEP, symbols
from sdepf.inner import Bootstrap, Grid, Guided, Kalman, Laplace
from sdepf.model.derivatives import jacobian, pulled_back
from sdepf.model.expression import TIME
from sdepf.model.intervals import Enclosure
from sdepf.model.walks import evaluate

from . import models, timed


def one_state(drift, noise=None, start=0, effects=(), **parameters):
    return sde.Model(
        ["X"],
        drift=lambda x, p, t: {"X": drift(x.X, p, t)},
        diffusion=noise and (lambda x, p, t: {"X": noise(x.X, p, t)}),
        initial=lambda p: {"X": start},
        observe=lambda x, p, t: sde.Normal(x.X, 0.1),
        parameters={name: sde.real(value) for name, value in parameters.items()},
        effects={name: sde.Effect(sd) for name, sd in dict(effects).items()},
    )


def long(*values):
    """Each compiles a model of its own."""
    return [pytest.param(each, marks=pytest.mark.long) for each in values]


# One of each kind of input, and of drift. On the last two, unstable explicit steps agree by chance.
@pytest.mark.parametrize("seed", [0, 10, *long(1, 11, 12, 21, 25, 27, 38, 39, 1105, 1144)])
def test_random_equations_without_noise(seed):
    case = timed.Case(seed)
    states = sde.simulate(case.model, case.data, case.theta | ({"omega_at": 0} if case.moves else {}), seed=1)
    np.testing.assert_allclose(states[["u", "v"]], case.states, rtol=1e-5, atol=1e-11)
    found = sde.Likelihood(case.model, case.data, outer=case.outer).marginal(case.theta)
    assert abs(found.value - case.log_likelihood()) <= found.step_bias + 1e-3 < 0.051


@pytest.mark.parametrize("seed", [27, *long(7, 20, 25, 1008)])
def test_random_linear_equations_with_noise(seed):
    case = timed.Case(seed, noisy=True)
    found = sde.Likelihood(case.model, case.data, outer=case.outer).marginal(case.theta)
    assert abs(found.value - case.log_likelihood()) <= found.step_bias + 1e-3 < 0.051


FUNCTIONS = [
    lambda t: np.exp(20 * np.log(t) - 7 * t),
    lambda t: np.sin(3 * t) * np.cos(t * t) / (1.1 + np.sin(t)),
    lambda t: np.tanh(t - 2) ** 2 - np.sqrt(t) * special.erfc(t - 1),
    lambda t: (t + 0.1) ** (t - 3) + special.gammaln(t) - np.arctan(t) * np.log1p(t),
]


@given(st.sampled_from(FUNCTIONS), st.floats(0.01, 6), st.floats(1e-6, 4))
def test_bounds_enclose_a_function_of_time_and_its_slope(function, begin, length):
    root, (low, high), times = function(TIME), symbols("end", 2), np.linspace(begin, begin + length, 200)
    enclosure = Enclosure([root], low, high)
    for each, bounds in ((root, enclosure.of(root)), (jacobian([root], [TIME]).item(), enclosure.of_slope(root))):
        values = evaluate(each, {TIME: times})
        least, most = (evaluate(bound, {low: begin, high: begin + length}) for bound in bounds)
        slack = 1e-6 * abs(values).max()  # the slope of gammaln has six digits
        assert least - slack <= values.min() <= values.max() <= most + slack


def test_one_backward_pass_gives_the_weighted_jacobian():
    x = symbols("state", 3)
    roots, weights = [np.exp(x[0] * x[1]) / x[2], np.maximum(x[0], x[2]) ** x[1]], [x[0] + 1, np.sin(x[2])]
    point = dict(zip(x, [0.3, 1.2, 0.7], strict=True))
    for backward, forward in zip(pulled_back(roots, weights, x), weights @ jacobian(roots, x), strict=True):
        assert evaluate(backward, point) == pytest.approx(evaluate(forward, point), rel=1e-12)


def mean_after(model, scheme, steps):
    """E sin(X) at time 1 under the scheme's own formula, carried backward on a spline by quadrature."""
    [step], (x,), (noise,) = SCHEMES[scheme].step(model), symbols("state", 1), symbols("noise", 1)
    (points, weights), grid = np.polynomial.hermite_e.hermegauss(9), np.linspace(-8, 8, 801)
    values = np.sin(grid)
    for k in reversed(range(steps)):
        at = {x: grid[:, None], noise: points, TIME: k / steps, STEP: 1 / steps, LAST: 0}
        after = np.broadcast_to(evaluate(step, at), (len(grid), len(points))).clip(-8, 8)
        values = interpolate.make_interp_spline(grid, values, 7)(after) @ weights / weights.sum()
    return np.interp(0.7, grid, values)


NOISES = {
    "none": None,
    "additive": lambda x, p, t: 0.5,
    "varying with time": lambda x, p, t: 0.3 + 0.5 * t,
    "varying with the state": lambda x, p, t: 0.6 + 0.5 * np.sin(2 * x),
}
ORDERS = {"euler": [1, 1, 1, 1], "heun": [2, 2, 2, 1], "rk4": [4, 2, 2, 2], "rosenbrock": [4, 2, 2, 2]}


@pytest.mark.parametrize(("scheme", "noise"), list(itertools.product(ORDERS, NOISES)))
@pytest.mark.long
def test_the_order_of_each_scheme(scheme, noise):
    model = one_state(lambda x, p, t: np.cos(x) - 1.5 * x + np.sin(3 * t), NOISES[noise])
    order = ORDERS[scheme][list(NOISES).index(noise)]
    fewest = 200 if order == 1 else 20  # a small first term needs short steps to lead
    first, second = np.diff([mean_after(model, scheme, fewest * each) for each in (1, 2, 4)])
    assert np.log2(first / second) == pytest.approx(order, abs=0.25)
    assert SCHEMES[scheme].error_orders(model)[0] <= order


def test_the_manual_gives_those_orders():
    lines = (models.DATA.parents[1] / "docs/strategies.md").read_text().splitlines()
    for scheme, orders in ORDERS.items():
        [row] = [line for line in lines if line.startswith(f'| `"{scheme}"`')]
        assert [int(cell) for cell in row.split("|")[2:6]] == orders


def pulse(x, p, t):
    return 0.4 * np.exp(-0.5 * ((t - p.at) / 0.002) ** 2) / 0.002 - 0.5 * x


def window(x, p, t):
    return np.where((t > p.at) & (t < p.at + 0.004), 250, 0) - 0.5 * x


def ou_log_density(y, times, mean, noise):
    covariance = noise**2 * (np.exp(-0.5 * abs(times[:, None] - times)) - np.exp(-0.5 * (times[:, None] + times)))
    return stats.multivariate_normal(mean, covariance + 0.01 * np.eye(len(y))).logpdf(y)


@pytest.mark.parametrize(("drift", "mass", "delay"), [(pulse, 0.4 * np.sqrt(2 * np.pi), 0), (window, 1, 0.002)])
@pytest.mark.parametrize("inner", [None, *long(Grid(40), Laplace(scheme="heun"))], ids=["default", "grid", "laplace"])
def test_a_feature_is_followed_wherever_an_effect_moves_it(drift, mass, delay, inner):
    times, y, z = np.array([5, 6.0]), np.array([0.5, 0.2]), np.linspace(-6, 6, 241)
    each = [ou_log_density(y, times, mass * np.exp(-0.5 * (times - 2.5 - 0.4 * one - delay)), 0.2) for one in z]
    truth = np.log(np.trapezoid(np.exp(each) * stats.norm.pdf(z), z))
    model = one_state(drift, lambda x, p, t: 0.2, effects={"at": 0.4}, at=2.5)
    found = sde.Likelihood(model, models.table(times, y), inner, sde.outer.Sobol(128)).marginal(seed=1)
    assert found.step_bias < 0.051
    models.assert_close(found, truth, 0.02, slack=found.step_bias + found.grid_error + 1e-3)


def test_a_fit_finds_the_time_of_a_switch_and_its_standard_error():
    times = np.arange(2, 25, 3.0)

    def curve(v):
        return v[1] * np.minimum(times, v[0]) - 0.5 * np.maximum(times - v[0], 0)

    y = curve([9.7, 1]) + 0.1 * np.random.default_rng(1).normal(size=times.size)
    best = optimize.least_squares(lambda v: (curve(v) - y) / 0.1, [8.5, 0.5])
    model = one_state(lambda x, p, t: np.where(t < p.turn, p.rise, -0.5), turn=8.5, rise=0.5)
    fit = sde.fit(sde.Likelihood(model, models.table(times, y)), seed=1)
    np.testing.assert_allclose(fit.estimates, best.x, rtol=1e-4)
    np.testing.assert_allclose(fit.se, np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac))), rtol=0.02)


@pytest.mark.long
def test_smoothing_and_forecasts_see_a_pulse():
    model = one_state(pulse, lambda x, p, t: 1e-3, at=2.5)
    lik = sde.Likelihood(model, models.table([1, 2], [0, 0]))
    ahead = sde.forecast(lik, None, models.table([4], np.nan), seed=1)
    behind = sde.smooth(sde.Likelihood(model, models.table([4], [0.5])), seed=1)
    for table in (ahead, behind):
        assert table["X_mean"].item() == pytest.approx(0.4 * np.sqrt(2 * np.pi) * np.exp(-0.75), abs=2e-3)


def test_named_steps_stay_equal_and_diagnose_finds_what_they_step_over():
    lik = sde.Likelihood(one_state(window, at=2.51), models.table([5], [0.3]), Kalman(1.0))
    assert lik.marginal().value == pytest.approx(stats.norm.logpdf(0.3, 0, 0.1))
    diagnosis = sde.diagnose(lik, seed=1)
    missed = stats.norm.logpdf(0.3, np.exp(-0.5 * 2.488), 0.1) - stats.norm.logpdf(0.3, 0, 0.1)
    assert diagnosis.errors["step"] == pytest.approx(missed, abs=0.01)
    assert "leave `inner` open" in diagnosis.remedies["step"]


def slaved():
    """X follows exp(U) 20,000 times as fast as U moves, so log X is U to four digits."""
    return sde.Model(
        ["X", "U"],
        drift=lambda x, p, t: {"X": 1e4 * x.X * (x.U - np.log(x.X)), "U": -0.5 * x.U},
        diffusion=lambda x, p, t: {"U": 0.2},
        initial=lambda p: {"X": 1},
        observe=lambda x, p, t: sde.Normal(np.log(x.X), 0.1),
    )


SLAVED_AT = np.arange(1, 5.0), np.array([0.1, -0.15, 0.05, 0.2])


@pytest.mark.parametrize("inner", [Bootstrap(4096, 0.1, "rosenbrock"), *long(None, Guided(64, 0.1, "rosenbrock"))])
def test_a_stiff_nonlinear_model_with_noise(inner):
    found = sde.Likelihood(slaved(), models.table(*SLAVED_AT), inner, tolerance=0.03).marginal(seed=1)
    assert found.settings["inner"].item().scheme == "rosenbrock"
    models.assert_close(found, ou_log_density(*SLAVED_AT[::-1], np.zeros(4), 0.2), 0.03, slack=0.015)


def test_an_unstable_step_is_not_a_likelihood_of_zero():
    with pytest.raises(sde.ModelError, match=r"Subject 1.*unstable.*rosenbrock"):
        sde.Likelihood(slaved(), models.table(*SLAVED_AT), Bootstrap(64, 0.01)).marginal(seed=1)


def test_a_true_zero_in_one_subject_does_not_hide_an_unstable_step_in_another():
    model = sde.Model(
        ["X"],
        drift=lambda x, p, t: {"X": -p.RATE * x.X**3},
        initial=lambda p: {"X": 1},
        observe=lambda x, p, t: sde.Poisson(p.SEEN * x.X**2),
    )
    data = models.table([1, 1], [1, 0], [1, 2], RATE=[1, 1000], SEEN=[0, 1])
    with pytest.raises(sde.ModelError, match=r"Subject 2.*unstable"):
        sde.Likelihood(model, data, Kalman(0.1, "euler")).marginal()


def test_the_antibody_model_and_a_saved_choice_of_steps(tmp_path):
    times, p = [0.04, 1, 7, 14, 21, 28], pd.Series({"CL": 0.2, "V": 3, "R0": 2})
    exact = integrate.solve_ivp(
        lambda _, x: models.antibody_drift(*x, p), (0, 28), [150, 2, 0], "Radau", times, rtol=1e-10, atol=1e-14
    ).y.T
    model, y = models.antibody(**p), exact[:, 0] / 3 * np.exp([0.1, -0.1, 0, 0.2, -0.1, 0.1])
    data = sde.read_data(pd.DataFrame({"ID": 1, "TIME": [0, *times], "AMT": [150] + [0] * 6, "DV": [np.nan, *y]}))
    np.testing.assert_allclose(sde.simulate(model, data, seed=1)[list(model.states)], exact, rtol=1e-5)

    fit = sde.fit(sde.Likelihood(model, data), fixed=["CL", "V", "R0"], seed=1)
    assert fit.estimates["a"] == pytest.approx(np.sqrt(0.08 / 6), rel=1e-3)
    fit.save(tmp_path / "fit.json")
    inner = sde.load(tmp_path / "fit.json").loglik.settings["inner"]
    assert inner.item() == fit.loglik.settings["inner"].item()
    assert sde.Likelihood(model, data, inner).marginal(fit.estimates).value == pytest.approx(fit.loglik.value, abs=1e-9)


@pytest.mark.parametrize("inner", [Kalman(0.5), Bootstrap(4096, 0.5, "rk4")], ids=["kalman", "bootstrap"])
def test_a_steady_state_with_saturation_and_noise_is_that_of_a_long_series(inner):
    steady, written = (
        sde.Likelihood(models.saturable(), data, inner).conditional(0, {"Vm": -0.1}, seed=1)
        for data in models.steady_and_written_out([10.5, 10.1, 5.8])
    )
    assert max(steady.se, written.se) < 0.02
    assert abs(steady.value - written.value) < 4 * np.hypot(steady.se, written.se) + 1e-7
    assert steady.cost < written.cost / 3


@pytest.mark.parametrize(
    ("drift", "start"),
    [
        (lambda x, p, t: -0.5 * x * (x - 300) * (x - 4000) / 1e7, 0),  # Newton's method would find another root
        (lambda x, p, t: 0.05 * x * (1 - x / 1e5), 1),  # it grows away from an unstable one
        (lambda x, p, t: -0.1 * x * (1 + 0.5 * np.cos(np.pi * t / 12)), 0),  # the intervals differ
    ],
    ids=["two steady states", "logistic", "daily rhythm"],
)
@pytest.mark.long
def test_a_steady_state_is_the_one_that_the_doses_reach(drift, start):
    steady, written = (
        sde.simulate(one_state(drift, start=start), each, seed=1) for each in models.steady_and_written_out([1] * 3)
    )
    np.testing.assert_allclose(steady["X"], written["X"], rtol=1e-5)


@pytest.mark.long
def test_a_slow_state_that_one_dose_hardly_moves_still_reaches_its_steady_state():
    model, left = one_state(lambda x, p, t: 1e-5 * (1e9 - x), start=1e9), np.exp(-1e-5 * np.array([1, 4, 12]))
    found = sde.simulate(model, models.steady_and_written_out([1] * 3)[0], seed=1)
    np.testing.assert_allclose(found["X"] - 1e9, 200 * left / (1 - left[-1]), rtol=1e-3)


@pytest.mark.long
def test_a_noise_that_starts_from_zero_needs_no_mesh():
    data = sde.read_data(models.dosed_table(1, [0.5, 1, 2, 4, 6, 8, 12, 24], steady=0).assign(DV=[np.nan, *[1] * 8]))
    assert sde.Likelihood(models.saturable(), data).marginal(seed=1).settings["inner"].item().dt == 2


def organs(count):
    """Linear, with exchange rates from 0.1 to 10,000 and noise in the blood."""
    rates, names = np.geomspace(0.1, 1e4, count - 1), [f"x{k}" for k in range(count)]
    a = np.diag(np.append(-0.2 - 0.3 * rates.sum(), -rates))
    a[0, 1:], a[1:, 0] = rates, 0.3 * rates
    return a, sde.Model(
        names,
        drift=lambda x, p, t: {
            to: sum(rate * x[at] for rate, at in zip(row, names, strict=True)) for to, row in zip(names, a, strict=True)
        },
        diffusion=lambda x, p, t: {"x0": 2},
        initial=lambda p: {"x0": 100},
        observe=lambda x, p, t: sde.Normal(x.x0, 0.3),
    )


@pytest.mark.long
def test_exact_transitions_of_thirty_states():
    a, model = organs(30)
    move, lasting = linalg.expm(2 * a), linalg.solve_continuous_lyapunov(a, -4 * np.diag(np.arange(30) == 0))
    first = lasting - move @ lasting @ move.T
    covariance = [[first[0, 0], (move @ first)[0, 0]], [(move @ first)[0, 0], (first + move @ first @ move.T)[0, 0]]]
    mean = 100 * np.array([move[0, 0], (move @ move)[0, 0]])
    found = sde.Likelihood(model, models.table([2, 4], mean + 0.4)).marginal()
    assert found.step_bias == 0
    assert found.value == pytest.approx(
        stats.multivariate_normal(mean, covariance + 0.09 * np.eye(2)).logpdf(mean + 0.4), abs=1e-6
    )


@pytest.mark.parametrize("inner", [Bootstrap(40, 0.5, "rk4"), *long(Guided(12, 0.5, "heun", defended=True))])
def test_interpreted_functions_give_what_compiled_ones_do(inner, monkeypatch):
    data = models.steady_and_written_out([10.5, 10.1, 5.8])[0]
    compiled = sde.Likelihood(models.saturable(), data, inner).conditional(0, seed=1)
    monkeypatch.setattr(compiler, "MOST_COMPILED", -1)
    lik = sde.Likelihood(models.saturable(), data, inner)
    assert lik.conditional(0, seed=1).value == pytest.approx(compiled.value, abs=1e-8)
    assert inner.stepping.program(lik.study, inner._equations).registers > 0


@pytest.mark.parametrize(
    ("drift", "message"),
    [
        (lambda x, p, t: 1 / (t - 1.5) - x, r"Subject 1.*too singular at t = 1.5"),
        (lambda x, p, t: np.sin(1e7 * t) - x, "more than 262,144 pieces"),
        (lambda x, p, t: (np.mod(t, 1e-7) < 5e-8) - x, "Subject 1 has over .* switches"),
    ],
)
@pytest.mark.long
def test_functions_of_time_that_cannot_be_followed_are_refused(drift, message):
    with pytest.raises(ValueError, match=message):
        sde.Likelihood(one_state(drift), models.table([1, 2], [0.1, 0.2])).marginal()


def test_a_file_of_format_version_2_opens_and_finds_its_mesh_again():
    fit = sde.load(models.DATA / "fit_version_2.json")
    model, data = one_state(pulse, at=2.5), models.table([3, 4], [0.8, 0.45])
    again = sde.Likelihood(model, data, fit.loglik.settings["inner"]).marginal(fit.estimates)
    means = 0.4 * np.sqrt(2 * np.pi) * np.exp(-0.5 * (np.array([3, 4]) - fit.estimates["at"]))
    assert fit.loglik.value == pytest.approx(stats.norm.logpdf([0.8, 0.45], means, 0.1).sum(), abs=1e-4)
    assert again.value == pytest.approx(fit.loglik.value, abs=1e-4)


@pytest.mark.long
def test_a_fast_nonlinear_state_with_noise_of_its_own_is_refused_and_not_given_zero():
    model = one_state(lambda x, p, t: -1e9 * (x + x**3), lambda x, p, t: 1e4)
    with pytest.raises(sde.ToleranceError, match="very fast state"):
        sde.Likelihood(model, models.table([1, 2], [0.1, 0.2])).marginal(seed=1)


def test_a_mesh_can_be_passed_to_another_model():
    data = models.table([3, 4], [0.8, 0.45])
    inner = sde.Likelihood(one_state(pulse, at=2.5), data).marginal().settings["inner"]
    other = one_state(lambda x, p, t: p.gain * pulse(x, p, t), gain=1, at=2.6)
    means = 0.4 * np.sqrt(2 * np.pi) * np.exp(-0.5 * np.array([0.4, 1.4]))
    found = sde.Likelihood(other, data, inner).marginal()
    assert found.value == pytest.approx(stats.norm.logpdf([0.8, 0.45], means, 0.1).sum(), abs=1e-3)


@pytest.mark.long
def test_a_drift_that_jumps_with_a_noisy_state():
    """The pilot's modes are noise here, so nodes that follow them to a shorter step must be checked again."""
    model = sde.Model(
        ["X"],
        drift=lambda x, p, t: {"X": np.where(x.X > 0, -p.u, p.u)},
        diffusion=lambda x, p, t: {"X": 0.6},
        initial=lambda p: {"X": sde.Normal(1, 0.3)},
        observe=lambda x, p, t: sde.Normal(x.X, 0.2),
        parameters={"u": sde.positive(1)},
        effects={"u": sde.Effect(0.3)},
    )
    found = sde.Likelihood(model, sde.read_data(models.DATA / "threshold.csv")).marginal(seed=1)
    assert found.step_bias <= 0.05
    models.assert_close(found, -77.399, 0.1, slack=found.step_bias + 0.005)


def test_brownian_motion_with_drift_takes_one_step_a_gap_and_has_no_step_bias():
    model = sde.Model(
        ["X"],
        drift=lambda x, p, t: {"X": 0.3},
        diffusion=lambda x, p, t: {"X": 0.5},
        observe=lambda x, p, t: sde.Poisson(np.exp(x.X)),
    )
    t, y, grid = np.array([0.5, 3, 4]), [2, 0, 5], np.linspace(-8, 8, 801)
    mass = 1.0 * (abs(grid) < 1e-9)
    for gap, count in zip(np.diff(t, prepend=0), y, strict=True):
        moves = stats.norm.pdf(grid[:, None], grid + 0.3 * gap, 0.5 * gap**0.5) * 0.02
        mass = moves @ mass * stats.poisson.pmf(count, np.exp(grid))
    found = sde.Likelihood(model, models.table(t, y), tolerance=0.02).marginal(seed=1)
    models.assert_close(found, np.log(mass.sum()), 0.02)
    assert (found.step_bias, found.leaves_out, found.settings["inner"].iloc[0].substeps) == (0, [], 1)


def test_a_cut_may_fall_on_a_time_of_zero():
    model = sde.Model(
        ["A"], drift=lambda x, p, t: {"A": np.exp(-t) - 3 * x.A}, observe=lambda x, p, t: sde.Normal(x.A, 1), t0=-2
    )
    [found] = sde.simulate(model, models.table([2.0], [np.nan]), seed=1)["A"]
    assert found == pytest.approx((np.exp(-2) - np.exp(-10)) / 2, rel=1e-5)
