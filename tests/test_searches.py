"""Fits that a pilot misleads, likelihoods without a maximum, the check of a maximum, and fits that are stopped."""

import itertools
import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from threadpoolctl import threadpool_info, threadpool_limits

import sdepf as sde
from benchmarks.maxima import errors_of, fit_of
from sdepf import deadline
from sdepf.estimator import StepBias, under
from sdepf.fitting import driver, monitor, ridges, scouts, stages
from sdepf.fitting.confirm import Check, Doubt
from sdepf.fitting.coordinates import Coordinates
from sdepf.fitting.objective import Meter, Objective
from sdepf.fitting.probe import Probe
from sdepf.fitting.search import Precision, Search
from sdepf.fitting.stars import Stars, turned
from sdepf.fitting.starts import scattered
from sdepf.fitting.surface import Errors, Surface, Top, doubts_of_bounds, regress, top_of, unskewed
from sdepf.outer.placement import lower_factor
from sdepf.tuning import Goal, tuner

from . import exact, maxima, models
from .nonlinear import Case

LEVELS = sde.Model(
    observe=lambda x, p, t: sde.Normal(p.m, p.a),
    parameters={"m": sde.real(0), "a": sde.positive(2)},
    effects={"m": sde.Effect(1)},
)


def panel(y, **columns):
    subjects, times = y.shape
    return models.table(
        np.tile(np.arange(1.0, times + 1), subjects), y.ravel(), np.repeat(range(subjects), times), **columns
    )


def levels():
    rng = np.random.default_rng(1)
    return 5 + rng.normal(size=(12, 1)) + 0.5 * rng.normal(size=(12, 6))


@pytest.mark.parametrize("origin", [2010, -500])
def test_a_random_slope_on_a_predictor_far_from_zero(origin):
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.b0 + p.b1 * p.YEAR, p.a),
        parameters={"b0": sde.real(0), "b1": sde.real(0), "a": sde.positive(1)},
        effects={"b0": sde.Effect(1), "b1": sde.Effect(1)},
        correlated=[("b0", "b1")],
    )
    rng, centred = np.random.default_rng(2), np.c_[np.ones(6), np.arange(6) - 2.5]
    y = (rng.normal(size=(15, 2)) * [2, 0.5] + [3, -1]) @ centred.T + rng.normal(size=(15, 6))

    def minus(v):
        spread = centred @ [[v[2], 0], [v[3], v[4]]]
        return -exact.normal_log_density(y - centred @ v[:2], spread @ spread.T + v[5] ** 2 * np.eye(6)).sum()

    fit = sde.fit(sde.Likelihood(model, panel(y, YEAR=np.tile(centred[:, 1] + origin, 15))), seed=1)
    assert (fit.converged, fit.boundary) == (True, [])
    models.assert_close(fit.loglik, -optimize.minimize(minus, [3, -1, 2, 0, 0.5, 1]).fun, 0.1, slack=0.02)


@pytest.mark.long
def test_a_state_that_only_sets_the_spread_is_found_though_the_pilot_is_blind_to_it():
    rng, h = np.random.default_rng(3), [0.0]
    for shock in rng.normal(size=300):
        h.append(0.9 * h[-1] + 0.45 * shock)
    y, grid = np.exp(np.array(h[1:]) / 2) * rng.normal(size=300), np.linspace(-7, 7, 141)

    def minus(logs):
        k, s = np.exp(logs)
        moves = stats.norm.pdf(grid[:, None], np.exp(-k) * grid, s * np.sqrt(-np.expm1(-2 * k) / (2 * k))) * 0.1
        mass, total = 1.0 * (abs(grid) < 1e-9), 0
        for density in stats.norm.pdf(y[:, None], 0, np.exp(grid / 2)):
            mass = moves @ mass * density
            mass, total = mass / mass.sum(), total + np.log(mass.sum())
        return -total

    top = optimize.minimize(minus, [-2, -1]).x
    se = np.exp(top) * np.sqrt(np.diag(np.linalg.inv(exact.hessian(minus, top))))
    model = models.ou(lambda x, p, t: sde.Normal(0, np.exp(x.X / 2)), parameters=models._positive(k=0.3, s=0.3))
    fit = sde.fit(sde.Likelihood(model, panel(y[None])), seed=1)
    assert fit.converged
    assert (abs(fit.estimates - np.exp(top)) < 0.25 * se).all()
    np.testing.assert_allclose(fit.se, se, rtol=0.25)


@pytest.mark.long
@pytest.mark.parametrize("seed", [2, 14, 20], ids=["double well by counts", "heavy tails", "double well"])
def test_fits_where_paths_cannot_be_replayed(seed):
    case = Case(seed)
    fit = fit_of(case, seed)
    distances, ratios, _ = errors_of(case, fit)
    assert fit.converged and (fit.mc_se / fit.se).max() <= 0.25
    assert distances.max() < 0.3
    assert np.nanmin(ratios) > 0.7 and np.nanmax(ratios) < 1.4


@pytest.mark.long
def test_the_threads_of_linear_algebra_change_no_bit_of_a_fit():
    fits = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            fits.append(fit_of(Case(20), 20))
            assert threadpool_info() == before
    pd.testing.assert_frame_equal(*(each.table for each in fits), check_exact=True)


@pytest.mark.long
def test_a_ridge_that_logarithms_would_bend_is_followed_to_its_top():
    case = Case(16)  # the drift is linear in k and c, and the data say little more than their ratio
    distances, ratios, _ = errors_of(case, fit := fit_of(case, 16))
    assert fit.converged and distances.max() < 0.25
    assert np.nanmin(ratios) > 0.6 and np.nanmax(ratios) < 1.4


@pytest.mark.long
@pytest.mark.parametrize("seed", [15046, 15034], ids=["hidden by rare paths", "hidden by a cliff"])
def test_a_shoulder_does_not_pass_for_the_top(seed):
    case = Case(seed)
    distances, _, gap = errors_of(case, fit := fit_of(case, seed))
    assert fit.converged and distances.max() < 0.5 and gap < 0.1


@pytest.mark.long
def test_a_search_settles_where_a_measurement_sd_is_on_its_edge():
    case = Case(23074)  # the system's noise makes up for it, so each step off the edge moves both
    distances, _, gap = errors_of(case, fit := fit_of(case, 23074))
    assert fit.converged and "a1" in fit.boundary
    assert distances.max() < 0.25 and gap < 0.1


@pytest.mark.long
@pytest.mark.parametrize("seed", [15036, 15037])
def test_a_pilot_that_is_not_trusted_does_not_choose_among_the_tops(seed):
    case = Case(15034)  # it leads to a maximum on the edge k = 0, which is 1.5 under the top
    start = case.theta | {"k1": 0.326, "s1": 1.402, "a1": 0.282, "c1": 0.057, "omega_c1": 0.13}
    fixed = set(start) - {f"{name}1" for name in maxima.NAMES}
    fit = sde.fit(sde.Likelihood(case.model, case.data, threads=1), start, fixed, seed)
    distances, _, gap = errors_of(case, fit)
    assert fit.converged and "k1" not in fit.boundary
    assert distances.max() < 0.5 and gap < 0.1


@pytest.mark.long
def test_a_second_opinion_chooses_no_settings_at_a_poor_start(monkeypatch):
    case, plans, plan = Case(23022), [], sde.Likelihood.plan
    origins, scout = [], scouts._sturdy_scout
    start = case.theta | {name: case.theta[name] * 6 for name in ("k1", "s1", "a1")}

    def counted(lik, theta, *goal):
        plans.append(theta)
        return plan(lik, theta, *goal)

    def scouting(first, theta, allowance):
        origins.append(theta)
        return scout(first, theta, allowance)

    def after_the_search(first):
        monkeypatch.setattr(sde.Likelihood, "plan", counted)
        monkeypatch.setattr(scouts, "_sturdy_scout", scouting)
        return scouts.second_opinion(first)

    monkeypatch.setattr(driver, "second_opinion", after_the_search)
    lik = sde.Likelihood(case.model, case.data, threads=1)
    assert sde.fit(lik, start, ["x01"], 1).converged
    np.testing.assert_allclose(origins[0], lik.study.theta(start))
    assert plans and not any(np.allclose(each, lik.study.theta(start)) for each in plans)


@pytest.mark.parametrize("doubts", [1, 2])
def test_a_search_by_slopes_gets_a_fresh_try_before_the_sturdy_one(doubts, monkeypatch):
    lik, verdicts, sturdy = sde.Likelihood(LEVELS, panel(levels())), [Doubt("noise")] * doubts, []
    usual, run, doubt = sde.fit(lik, seed=1), stages.Fallback.run, Check.doubt
    monkeypatch.setattr(Check, "doubt", lambda self: verdicts.pop() if verdicts else doubt(self))
    monkeypatch.setattr(stages.Fallback, "run", lambda self, **options: sturdy.append(run(self, **options)))
    fit = sde.fit(lik, seed=1)
    assert fit.converged and bool(sturdy) == (doubts == 2)
    assert (abs(fit.estimates - usual.estimates) / usual.se).max() < 0.25


def test_a_boundary_is_tried_at_other_values_of_what_it_switches_off():
    def peak(t, height, centre):
        return height * np.exp(-((t - centre) ** 2) / 8)

    times = np.arange(1.0, 17)
    y = peak(times, 3, 9) + np.random.default_rng(0).normal(size=(4, 16)) / 2 - 0.2 * (times > 13)
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(peak(t, p.height, p.centre), p.a),
        parameters=models._positive(height=1, centre=22, a=1),  # from here, the best peak is none
    )
    fit = sde.fit(sde.Likelihood(model, panel(y)), seed=1)
    top, _ = optimize.curve_fit(peak, np.tile(times, 4), y.ravel(), [3, 9])
    assert fit.converged
    np.testing.assert_allclose(fit.estimates[["height", "centre"]], top, rtol=1e-4)


@pytest.mark.long
def test_a_search_that_runs_off_goes_on_from_a_better_start():
    case = Case(17002, 3)  # from the start, all counts seem to come from the lower well, which is then pushed for ever
    distances, _, gap = errors_of(case, fit := fit_of(case, 17002))
    assert fit.converged and distances.max() < 0.3 and gap < 0.1


@pytest.mark.long
@pytest.mark.parametrize(("seed", "name"), [(18014, "s1"), (18033, "omega_c1")])
def test_an_edge_is_left_for_a_gain_that_is_slight_until_the_others_follow(seed, name):
    case = Case(seed)
    distances, _, gap = errors_of(case, fit := fit_of(case, seed))
    assert fit.converged and name not in fit.boundary
    assert distances.max() < 0.25 and gap < 0.05


@pytest.mark.long
def test_the_foot_of_a_ridge_is_no_maximum_on_the_edge():
    case = Case(22010)  # from omega = 0 the likelihood falls with k held, and rises by 1.3 as k follows
    problem, y, ends = case.problems[0]
    foot = maxima.likelihood_of(problem, y, maxima.Grid(ends[1], 130))(np.array([0.56, 0.06, 1.14, 0.021, 0]))
    fit = fit_of(case, 22010)
    assert "omega_c1" not in fit.boundary
    models.assert_close(fit.loglik, foot + 1.32, 0.15, slack=0.1)


@pytest.mark.long
def test_a_measurement_sd_leaves_the_edge_though_only_the_pilot_prefers_it():
    case = Case(11009)  # the noise has to give way to it, so it gains only near where it is pinned
    distances, _, gap = errors_of(case, fit := fit_of(case, 11009))
    assert fit.converged and "a1" not in fit.boundary
    assert distances.max() < 0.25 and gap < 0.05


@pytest.mark.long
def test_a_measurement_sd_goes_nearer_to_zero_than_the_pilot_cares_to():
    case = Case(12030, 2)
    distances, _, gap = errors_of(case, fit := fit_of(case, 12030))
    assert fit.converged and fit.boundary == ["a1"]
    assert distances.max() < 0.15 and gap < 0.06


@pytest.mark.long
def test_a_step_that_acts_as_a_change_of_parameters_is_shortened_though_the_total_hides_it():
    case = Case(12010, 2)  # four steps leave the total within 0.2, and the estimates a third of a standard error off
    distances, _, _ = errors_of(case, fit := fit_of(case, 12010))
    assert fit.converged and distances.max() < 0.2


def test_the_subjects_biases_foretell_the_shift_of_an_estimate():
    """Euler's steps act as a change in the rate."""
    model = sde.Model(
        states=["A"],
        drift=lambda x, p, t: {"A": -p.k * x.A},
        initial=lambda p: {"A": 10.0},
        observe=lambda x, p, t: sde.Normal(x.A, 3),
        parameters={"k": sde.positive(0.4)},
    )
    t = np.array([1.0, 2, 3])
    y = 10 * np.exp(-0.5 * t) + 3 * np.random.default_rng(1).normal(size=(1000, 3))
    [k], _ = optimize.curve_fit(lambda t, k: 10 * np.exp(-k * t), t, y.mean(axis=0), [0.5])
    se = 3 / np.sqrt(len(y) * ((10 * t * np.exp(-k * t)) ** 2).sum())
    level = sde.Likelihood(model, panel(y)).subjects
    settings = under(tuner.ONE_NODE, dict.fromkeys(range(len(y)), sde.inner.Kalman(1, "euler", substeps=32)))
    trial = StepBias.blank(len(y)).measured(level, level.place(settings, np.array([k])), level.keys(0, "test"))
    assert trial.shift() == pytest.approx((k - 32 * (1 - np.exp(-k / 32))) / se, rel=0.1)


@pytest.mark.long
def test_a_fit_on_a_level_ridge_gives_no_standard_errors_along_it():
    """The state forgets its start before it is seen, and then its level and the counts' scale do the same."""
    model = sde.Model(
        states=["X"],
        drift=lambda x, p, t: {"X": 3 * (p.level - x.X)},
        diffusion=lambda x, p, t: {"X": p.s},
        initial=lambda p: {"X": p.level},
        observe=lambda x, p, t: sde.Poisson(np.exp(x.X + p.scale)),
        parameters={"level": sde.real(1), "scale": sde.real(0.5), "s": sde.positive(1)},
    )
    counts = sde.simulate(model, panel(np.full((10, 8), np.nan)), seed=1)["DV"].to_numpy().reshape(10, 8)
    fit = sde.fit(sde.Likelihood(model, panel(counts)), seed=1)
    assert not fit.converged and fit.se[["level", "scale"]].isna().all()


@pytest.mark.long
@pytest.mark.parametrize(
    ("seed", "names"),
    [(3032, "ac"), (11022, "k"), (11016, "k")],
    ids=["its curvature never shows", "it bends toward white noise", "it bends on every scale"],
)
def test_an_almost_level_ridge_is_no_convergence(seed, names):
    case, k = Case(seed), maxima.NAMES.index(names[0])
    fit = fit_of(case, seed)
    assert not fit.converged and fit.se[[f"{name}1" for name in names]].isna().all()
    top = maxima.maximum_near(*case.problems[0], fit.estimates[[f"{each}1" for each in maxima.NAMES]])
    assert top.gain < 0.5 and top.se[k] > 1.5 * top.at[k]


@pytest.mark.long
def test_a_guide_is_checked_again_where_the_fast_search_ends(monkeypatch):
    judge, verdicts, sturdy = tuner.judge_guides, [], []

    def sound_only_at_first(*arguments):
        verdicts.append(judge(*arguments))
        return verdicts[-1]._replace(is_sound=len(verdicts) == 1)

    monkeypatch.setattr(tuner, "judge_guides", sound_only_at_first)
    monkeypatch.setattr(stages.Stages, "_sturdy", lambda self: not sturdy.append(self.search.precision))
    sde.fit(sde.Likelihood(*models.case("soybean_gompertz")), seed=1)
    assert verdicts[0].is_sound and len(sturdy) == 1
    assert sturdy[0] is not None  # the fast search had found its maximum


@pytest.mark.long
def test_a_measurement_sd_of_zero_is_on_the_boundary_under_particles_too():
    model = sde.Model(
        states=["A"],
        drift=lambda x, p, t: {"A": -p.k * x.A},
        diffusion=lambda x, p, t: {"A": p.s * x.A},
        initial=lambda p: {"A": 3.0},
        observe=lambda x, p, t: sde.Normal(x.A, p.a),
        parameters=models._positive(k=0.2, s=0.2, a=0.1),
    )
    shocks = np.random.default_rng(1).normal(size=(12, 7))
    moves = -0.1 + 0.07 * (shocks[:, 1:] + shocks[:, :-1])  # smoother than any error of measurement would leave them
    fit = sde.fit(sde.Likelihood(model, panel(3 * np.exp(moves.cumsum(axis=1)))), seed=1)
    assert (fit.converged, fit.boundary) == (True, ["a"])
    truth = np.array([-moves.mean() - moves.var() / 2, moves.std()])
    assert (abs(fit.estimates[["k", "s"]] - truth) < 0.25 * fit.se[["k", "s"]]).all() and fit.estimates["a"] < 0.02


@pytest.mark.parametrize("outcome", [0, 1])
def test_separation_is_named(outcome):
    model = sde.Model(
        observe=lambda x, p, t: sde.Bernoulli(special.expit(p.b0 + p.b1 * p.G)),
        parameters={"b0": sde.real(0), "b1": sde.real(0)},
        effects={"b0": sde.Effect(1)},
    )
    rng = np.random.default_rng(1)
    group, y = rng.random((20, 8)) < 0.1, rng.random((20, 8)) < special.expit(rng.normal(size=(20, 1)))
    fit = sde.fit(sde.Likelihood(model, panel(np.where(group, outcome, y), G=1 * group.ravel())), seed=1)
    assert not fit.converged and fit.notes["b1"] == "has no maximum" and np.isnan(fit.se["b1"])
    assert f"b1 {'grows' if outcome else 'falls'}. That is separation" in fit.warnings[0]


def test_a_constant_series_is_named():
    fit = sde.fit(sde.Likelihood(LEVELS, panel(np.tile([[4.0], [6.0], [5.5]], 5))), seed=1)
    assert not fit.converged and fit.notes["a"] == "has no maximum"
    assert "as a goes to 0. Subject 0, row 0 (time 1) begins a constant series" in fit.warnings[0]


@pytest.mark.parametrize(
    "model", [models.ou(), pytest.param(models.logistic(), marks=pytest.mark.long)], ids=["linear", "logistic"]
)
def test_rows_entered_twice_are_named(model):
    rows = sde.simulate(model, panel(np.full((4, 6), np.nan)), seed=1)[["ID", "TIME", "DV"]]
    fit = sde.fit(sde.Likelihood(model, sde.read_data(rows.loc[rows.index.repeat(2)].reset_index(drop=True))), seed=1)
    assert not fit.converged
    assert (
        "24 rows of the data are entered twice, with the same time and value, first at subject 0, row 1"
        in fit.warnings[0]
    )


@pytest.mark.parametrize("value", [12, 5000])
def test_a_gross_outlier_is_named(value):
    y = levels()
    assert not sde.fit(sde.Likelihood(LEVELS, panel(y)), seed=1).warnings
    y[3, 2] = value
    [warning] = sde.fit(sde.Likelihood(LEVELS, panel(y)), seed=1).warnings
    assert warning.startswith("Gross outliers may decide this fit: subject 3, row 20 (time 3)")


def test_a_parameter_that_changes_nothing_is_named():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m + p.late * (t > 99), p.a),
        parameters={"m": sde.real(0), "late": sde.real(1), "a": sde.positive(2)},
    )
    fit = sde.fit(sde.Likelihood(model, panel(levels())), seed=1)
    assert not fit.converged and "late" in fit.warnings[0] and fit.notes["late"]


def check_of_levels(shift=0, factor=1, pinned=()):
    """At the exact maximum, moved by `shift` standard errors, and with those multiplied by `factor`."""
    y = levels()
    lik = sde.Likelihood(LEVELS, panel(y))

    def minus(v):
        return -exact.normal_log_density(y - v[0], v[1] ** 2 * np.eye(6) + v[2] ** 2).sum()

    top = abs(optimize.minimize(minus, [5, 0.5, 1]).x)
    root = np.linalg.cholesky(np.linalg.inv(exact.hessian(minus, top)))
    search = Search.at(lik.model.population, (0, 1, 2), lik.study.theta(None))
    search.theta, search.pinned = (top + shift * root[:, 0]) * [1, 1, not pinned], set(pinned)
    root = factor * root[list(search.active)]
    search.precision = Precision(root, 0 * root, np.zeros(len(root)), np.zeros(len(root), bool))
    return Check(search, Objective(lik.estimator, lik.plan(top, Goal.SEARCH).settings, 1, "check", Meter()))


@pytest.mark.parametrize(
    ("shift", "factor", "pinned", "reason"),
    [
        (0, 1, set(), None),
        (0, 1e-3, set(), "do not fall"),
        (0, 0.5, set(), "do not fall"),
        (0, 2, set(), "do not fall"),
        (1, 1, set(), "higher at another value|do not fall"),
        (0, 1, {2}, "rises as omega_m leaves its edge"),
    ],
)
def test_the_check_passes_only_the_true_maximum_and_curvature(shift, factor, pinned, reason):
    doubt = check_of_levels(shift, factor, pinned).doubt()
    assert pd.Series(doubt.reason).str.contains(reason).all() if reason else doubt is None


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (0.3, False)])
def test_a_fall_that_noise_may_have_hidden_is_measured_again(factor, passes, monkeypatch):
    check, look = check_of_levels(factor=factor), Probe.look

    def noisy(probe, which, distance):
        monkeypatch.setattr(Probe, "look", look)
        return look(probe, which, distance)._replace(falls=which > 0, agrees=which >= 0)

    monkeypatch.setattr(Probe, "look", noisy)
    assert (check.doubt() is None) == passes


@pytest.mark.parametrize(("se_of_k", "wanted"), [(0.2, []), (0.4, [0, 1])])
def test_a_shoulder_is_sought_along_a_vague_rate_and_what_goes_with_it(se_of_k, wanted):
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m * np.exp(-p.k * t) + p.c, p.a),
        parameters={"k": sde.positive(1), "m": sde.real(1), "c": sde.real(1), "a": sde.positive(1)},
    )
    correlations = np.eye(4)
    correlations[0, 1:3] = correlations[1:3, 0] = -0.8, 0.3
    root = np.array([[se_of_k], [1], [1], [1]]) * np.linalg.cholesky(correlations)  # an SD is no rate
    search = Search.at(model.population, (0, 1, 2, 3), np.ones(4))
    search.precision = Precision(root, 0 * root, np.zeros(4), np.zeros(4, bool))
    assert ridges.tied_to_the_vague(search, model) == wanted
    assert ridges.is_vague(search, model) == bool(wanted)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_step_past_some_bounds_ends_at_the_best_point_on_them(seed, dim):
    rng = np.random.default_rng(seed)
    root, wanted = rng.normal(size=(dim, dim)) + 2 * np.eye(dim), 2 * rng.normal(size=dim)
    bounds = np.array([[-1], [1]]) * rng.choice([0.1, 1, np.inf], (2, dim))
    u = Top(0, root, wanted, None, None, None).within(bounds, wanted)
    assert (u == u.clip(*bounds)).all()
    slope = np.linalg.solve(root @ root.T, wanted - u)
    np.testing.assert_allclose(slope[(u != bounds).all(axis=0)], 0, atol=1e-6 * (1 + abs(slope).max()))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_a_regression_gives_the_slope_and_curvature_within_its_errors(seed, dim):
    rng = np.random.default_rng(seed)
    x, slope = rng.normal(size=(300, dim)) * 0.8, rng.normal(size=dim)
    values = x @ slope - (x**2).sum(axis=1) / 2 + x[:, 0] ** 3 / 12 + 0.1 * rng.normal(size=300)
    values[0] += 3  # as from one large weight
    found = regress(x, values, Errors(*[0.01 * np.eye(300)] * 2), 0)
    for value, truth, noise in zip(found[3:5], (slope, np.eye(dim)), found[5:], strict=True):
        error = np.linalg.norm(noise, axis=0)
        assert error.max() < 0.12 and (abs(value - truth) < 4.5 * error).all()


def test_a_wall_far_out_is_not_taken_for_the_curvature_at_the_top():
    rng = np.random.default_rng(1)
    x = 1.7 * turned(5, 40, rng).reshape(-1, 5)
    squares = (x**2).sum(axis=1)
    values = -squares / 2 - squares**2 / 20 + 0.1 * rng.normal(size=len(x))
    found = regress(x, values, Errors(*[0.01 * np.eye(len(x))] * 2), 0.5)
    error = np.linalg.norm(np.trace(found.information_noise, axis1=1, axis2=2)) / 5
    assert abs(np.trace(found.information) / 5 - 1) < 3 * error < 0.2


def test_the_value_of_an_unstable_step_leaves_the_regression_as_it_was():
    x = turned(3, 12, np.random.default_rng(1)).reshape(-1, 3)
    values = np.where(np.arange(len(x)) == 1, -1e200, -(x**2).sum(axis=1) / 2)
    found = regress(x, values, Errors(*[1e-4 * np.eye(len(x))] * 2), 0.5)
    np.testing.assert_allclose(found.information, np.eye(3), atol=0.05)


def test_stars_report_the_errors_of_noise_that_is_shared_and_differs_by_direction():
    rng, slope_sd, found = np.random.default_rng(3), np.array([0.6, 0.05, 0.05]), []
    for _ in range(60):
        x = turned(3, 12, rng)
        covariances = (x * slope_sd**2) @ x.swapaxes(1, 2) + 1e-4 * (np.eye(7) + 1) * np.outer(*[np.arange(7) > 0] * 2)
        noise = x @ (slope_sd[:, None] * rng.normal(size=(12, 3, 1))) + rng.normal(size=(12, 1, 1))
        values = noise[..., 0] + 0.01 * rng.normal(size=(12, 7)) - (x**2).sum(axis=2) / 2
        errors = Stars(x, values, covariances, *np.ones((3, 12))).errors(np.ones((12, 7), bool))
        surface = regress(x.reshape(-1, 3), values.ravel(), errors, 0)
        found.append([surface.gradient, np.linalg.norm(surface.gradient_noise, axis=0)])
    scatter, reported = np.sqrt(np.mean(np.square(found), axis=0))
    assert abs(scatter[0] / reported[0] - 1) < 0.3  # three of its standard errors, and the margin for cubic terms
    assert (scatter[1:] < 1.3 * reported[1:]).all() and reported[1:].max() < reported[0] / 2


@pytest.mark.parametrize(("slope", "share"), [(-1e-9, 0.5), (-0.1, stats.norm.cdf(-1)), (-1, 0)])
def test_standard_errors_allow_for_a_boundary_that_noise_may_have_caused(slope, share):
    information, noise = np.linalg.inv([[1, 0.6], [0.6, 1]]), np.array([[0, 0.1]])
    surface = Surface(0, 0, 0, np.array([0, slope]), information, noise, np.zeros((1, 2, 2)))
    given = surface, np.eye(2), np.array([0, -1]), np.zeros(2, bool)
    variance = top_of(*given).se[0] ** 2 + (doubts_of_bounds(*given)[0] ** 2).sum()
    assert variance == pytest.approx(0.64 + share * 0.36)


@pytest.mark.parametrize("stopped_at", [2, 3, 4, 1000])
def test_the_sturdy_search_never_ends_on_an_edge_that_has_no_likelihood(stopped_at, monkeypatch):
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.q + 1e-3 * p.q * np.log(p.q), 1), parameters={"q": sde.fraction(0.3)}
    )
    y = np.array([[-0.5, 0.1, -0.8, 0.3]])
    monkeypatch.setattr(stages.Stages, "_approach", stages.Stages._sturdy)
    stop_at(monkeypatch, stopped_at, KeyboardInterrupt)
    fit = sde.fit(sde.Likelihood(model, panel(y)), seed=1)
    assert stats.norm.logpdf(y, 0.3).sum() < fit.loglik.value < stats.norm.logpdf(y).sum() + 1e-3


@given(st.integers(1, 9), st.integers(0, 1000))
def test_scattered_starts_all_differ_and_lie_to_both_sides(count, seed):
    theta = np.array([5.0, 2, 1])
    starts = np.array(scattered(Coordinates(LEVELS.population, (0, 1, 2)), theta, count, seed))
    assert all(len(set(column)) == count + 1 for column in np.vstack([theta, starts]).T)
    assert (abs(np.sign(starts - theta).sum(axis=0)) <= 1).all()


def test_a_factor_keeps_an_axis_that_squaring_would_lose():
    root = np.array([[1, 1e-10], [1, -1e-10]])
    np.testing.assert_allclose(lower_factor(root), [[1, 0], [1, 2e-10]], rtol=1e-5)


def stop_at(monkeypatch, iteration, stop):
    steps, on_step = itertools.count(1), monitor.Monitor.on_step

    def stopping(self, *arguments):
        on_step(self, *arguments)
        if next(steps) == iteration:
            raise stop

    monkeypatch.setattr(monitor.Monitor, "on_step", stopping)


def test_ctrl_c_leaves_the_best_point_so_far_and_stops_a_profile(monkeypatch):
    lik = sde.Likelihood(LEVELS, panel(levels()))
    whole = sde.fit(lik, seed=1)
    stop_at(monkeypatch, 4, KeyboardInterrupt)
    fit = sde.fit(lik, seed=1, starts=3)
    assert not fit.converged and "interrupted" in fit.warnings[0] and "after 1 of 3 starts" in fit.warnings[-1]
    assert lik.marginal(seed=1).value + 5 < fit.loglik.value < whole.loglik.value + 4 * fit.loglik.se
    stop_at(monkeypatch, 1, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        sde.profile(lik, whole, "a")


def test_a_time_limit_returns_a_fit_that_has_not_converged():
    lik = sde.Likelihood(LEVELS, panel(levels()))
    fit = sde.fit(lik, seed=1, time_limit=1e-9)
    assert not fit.converged and "time_limit" in fit.warnings[0] and (fit.notes == "not at a maximum").all()
    models.assert_close(fit.loglik, lik.marginal(fit.estimates, seed=1).value, 1, slack=0.3)
    with pytest.raises(ValueError, match="time_limit must be a positive number"):
        sde.fit(lik, time_limit="1 h")


def test_a_time_limit_stops_the_choice_of_settings_too(monkeypatch):
    case, finished, plan = Case(23074), [], sde.Likelihood.plan

    def out_of_time_for_the_search(lik, theta, goal, *others):
        with deadline.until(-np.inf if goal is Goal.SEARCH else np.inf):
            chosen = plan(lik, theta, goal, *others)
        finished.append(goal)
        return chosen

    monkeypatch.setattr(sde.Likelihood, "plan", out_of_time_for_the_search)
    fit = fit_of(case, 23074)
    assert "time_limit" in fit.warnings[0] and np.isfinite(fit.loglik.value)
    assert Goal.PILOT in finished and Goal.SEARCH not in finished


@pytest.mark.long
def test_a_fit_that_is_stopped_near_a_start_that_no_filter_can_follow_is_not_lost(monkeypatch):
    case = Case(11003)  # at its start, the choice of a filter ends in a ToleranceError
    stop_at(monkeypatch, 5, KeyboardInterrupt)
    fit = fit_of(case, 11003)
    truth = 0
    for j, (problem, y, ends) in enumerate(case.problems, 1):
        w = fit.estimates[[f"{name}{j}" for name in maxima.NAMES]].to_numpy() ** maxima.POWERS
        truth += maxima.likelihood_of(problem, y, maxima.refined(maxima.Grid(ends[1]), problem, y, w))(w)
    assert not fit.converged and "the time step" in fit.loglik.leaves_out
    models.assert_close(fit.loglik, truth, 0.5, slack=0.5)


@pytest.mark.parametrize(
    ("make", "steps_left"),
    [
        (lambda: (LEVELS, panel(levels())), 2),
        pytest.param(lambda: (Case(20).model, Case(20).data), 3, marks=pytest.mark.long),
    ],
    ids=["fast", "sturdy"],
)
def test_a_checkpoint_resumes_after_a_kill(make, steps_left, monkeypatch, tmp_path, caplog):
    lik, path = sde.Likelihood(*make()), tmp_path / "fit.npz"
    options = {"fixed": {"x01": Case(20).theta["x01"]} if lik.model.states else {}, "seed": 1}
    caplog.set_level(logging.INFO, "sdepf")
    whole = sde.fit(lik, **options)
    steps = len(caplog.records)
    killed_at = steps - steps_left
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, killed_at, SystemExit)
        sde.fit(lik, checkpoint=path, **options)
    caplog.clear()
    resumed = sde.fit(lik, checkpoint=path, **options | {"seed": None})
    assert resumed.converged and resumed.seed == 1 and len(caplog.records) < steps - killed_at / 2
    assert (abs(resumed.estimates - whole.estimates) / whole.se).max() < 0.4
    with pytest.raises(sde.CheckpointError, match="differs in: start"):
        sde.fit(lik, {next(iter(whole.se.dropna().index)): 0.7}, checkpoint=path, **options)


def test_a_log_file_gets_whole_lines(capsys, monkeypatch):
    lik = sde.Likelihood(LEVELS, panel(levels()))
    sde.fit(lik, seed=1)
    assert not capsys.readouterr().err
    monkeypatch.setattr(monitor, "LINE_SECONDS", 0)
    fit = sde.fit(lik, seed=1)
    lines = pd.Series(capsys.readouterr().err.split("\n")[:-1])
    found = lines.str.extract(r"^Fitting: iteration (\d+), .*log-likelihood (\S+), .* \d+ s$").astype(float)
    assert list(found[0]) == list(range(1, len(lines) + 1))
    assert found[1].iloc[-1] == pytest.approx(fit.loglik.value, abs=0.5)


@given(st.floats(-0.6, 0.6), st.integers(0, 99))
def test_a_top_that_is_quadratic_in_a_logarithm_keeps_its_curvature_under_wide_stars(skew, seed):
    rng = np.random.default_rng(seed)
    axis, x = np.linalg.qr(rng.normal(size=(3, 3)))[0][0], 1.3 * turned(3, 8, rng).reshape(-1, 3)
    along, lean = x @ axis, skew / 1.3 * axis
    logs = along / special.exprel(np.log1p(x @ lean))  # log(1 + c t) / c
    values = -((x**2).sum(axis=1) - along**2 + logs**2) / 2
    found = regress(unskewed(x, lean), values, Errors(*[1e-6 * np.eye(len(x))] * 2), 0.3)
    np.testing.assert_allclose(found.information, np.eye(3), atol=0.02)
    np.testing.assert_allclose(found.gradient, 0, atol=0.01)
