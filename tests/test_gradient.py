"""Slopes of the likelihood, against differences of references that share no code with it, and of its own values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import sdepf as sde
from sdepf.estimator import under
from sdepf.inner import Kalman, Nodes, slopes
from sdepf.outer import AdaptiveGaussHermite, Laplace, Sobol
from sdepf.outer.modes import WithSlopes, find_modes
from sdepf.outer.placement import Placement

from . import exact, maxima, models
from .nonlinear import Case


def differences(f, theta, step=1e-4):
    sizes = {name: step * (abs(value) or 1) for name, value in theta.items()}
    return pd.Series(
        {
            name: (f(theta | {name: theta[name] + h}) - f(theta | {name: theta[name] - h})) / (2 * h)
            for name, h in sizes.items()
        }
    )


def starts(model):
    return {name: each.value for name, each in model.population.parameters.items() if each.estimated}


def assert_within_errors(found, truth, most_se, slack=0):
    assert (found.se[truth.index] <= most_se).all()
    assert (abs(found.value - truth)[truth.index] <= 4 * found.se[truth.index] + slack).all()


LINE = sde.Model(
    observe=lambda x, p, t: sde.Normal(p.b0 + p.b1 * t, p.a),
    parameters={"b0": sde.real(0), "b1": sde.real(0), "a": sde.positive(1)},
    effects={"b0": sde.Effect(1), "b1": sde.Effect(1)},
    correlated=[("b0", "b1")],
)
TIMES, SEEN = np.arange(4.0), np.random.default_rng(1).normal(size=(5, 4)).cumsum(axis=1)


def line_log_likelihood(theta):
    b0, b1, a, first, second, rho = theta.values()
    design, between = np.c_[np.ones(4), TIMES], rho * first * second
    covariance = design @ [[first**2, between], [between, second**2]] @ design.T + a**2 * np.eye(4)
    return stats.multivariate_normal(design @ [b0, b1], covariance).logpdf(SEEN).sum()


def line(outer):
    return sde.Likelihood(LINE, models.table(np.tile(TIMES, 5), SEEN.ravel(), np.repeat(range(5), 4)), outer=outer)


@settings(max_examples=25)
@given(
    st.tuples(
        *[st.floats(-2, 2).map(lambda x: round(x, 2))] * 2, *[st.floats(0.05, 3)] * 3, st.sampled_from([-0.95, 0, 0.5])
    ),
    st.sampled_from([Laplace(), AdaptiveGaussHermite(3), Sobol(64)]),
)
def test_a_linear_mixed_model_has_its_exact_slopes_under_any_rule(values, outer):
    theta = dict(zip(starts(LINE), values, strict=True))
    found = line(outer).gradient(theta, seed=1)
    truth = differences(line_log_likelihood, theta)
    assert_within_errors(found, truth, 1e-5 * abs(truth).max() + 1e-3, slack=1e-4 * abs(truth) + 1e-3)


def test_at_an_edge_the_slope_is_from_inside():
    theta = starts(LINE) | {"omega_b1": 0.0, "corr_b0_b1": 0.6}
    found = line(Laplace()).gradient(theta).value["omega_b1"]
    truth = (line_log_likelihood(theta | {"omega_b1": 1e-7}) - line_log_likelihood(theta)) / 1e-7
    assert abs(truth) > 0.1 and found == pytest.approx(truth, rel=1e-3)


@pytest.mark.long
def test_theophylline_against_dense_normal_densities():
    model, data = models.case("theoph")
    truth = differences(lambda theta: exact.by_subject("theoph", model, data, **theta).sum(), starts(model))
    found = sde.Likelihood(model, data).gradient(seed=1)
    assert_within_errors(found, truth, 0.02 * abs(truth) + 0.05, slack=1e-3 * abs(truth))
    assert not found.leaves_out and "omega_ka" in str(found)


def infused():
    """A bioavailability that moves the timetable, a covariate, and effects by occasion."""
    model = sde.Model(
        states=["A"],
        drift=lambda x, p, t: {"A": -p.Vm * (p.WT / 70) ** p.power * x.A / (p.Km + x.A)},
        observe=lambda x, p, t: sde.StudentT(x.A, p.a, p.df),
        doses=lambda p: {1: sde.Dose("A", p.F)},
        parameters=models._positive(Vm=2, Km=4, a=0.4, df=5) | {"power": sde.real(0.7), "F": sde.fraction(0.8)},
        effects={"Vm": [sde.Effect(0.3), sde.Effect(0.2, within="OCC")]},
    )
    rows = {
        "TIME": [0, 1, 3, 6, 7, 12],
        "AMT": [10, 0, 0, 10, 0, 0],
        "RATE": [5, 0, 0, 0, 0, 0],
        "OCC": [1, 1, 1, 2, 2, 2],
    }
    rows |= {"DV": [np.nan, 3.5, 5.1, np.nan, 8.3, 2], "CENS": [0, 0, 0, 0, 0, 1]}
    return (
        model,
        sde.read_data(pd.concat(pd.DataFrame(rows).assign(ID=k, WT=50 + 30 * k) for k in range(2)).reset_index()),
        None,
    )


def stiff():
    data = models.table([0, 0.5, 3, 10], [np.nan, 9, 6, 2.2], AMT=[30, 0, 0, 0])
    return models.antibody({"CL": 0.3}, CL=0.2, V=3, R0=2), data, Kalman(0.05, "rosenbrock")


def steady(model, inner=None):
    """One subject has a single dose, one a steady state, and one a second steady state later."""
    table = models.dosed_table(3, [1, 4, 12], steady=1)
    table.loc[0, ["SS", "II"]] = 0
    table = pd.concat([table, table.tail(4).assign(TIME=lambda rows: rows["TIME"] + 100, AMT=[60, 0, 0, 0])])
    table.loc[table["AMT"] == 0, "DV"] = [1.1, 1.2, 0.4, 3.5, 3.6, 1.5, 5.6, 6.1, 2.7, 1.9, 2.0, 0.7]
    return model, sde.read_data(table), inner


def tablet(noise=0, bound=0):
    """A lag moves the timetable. What is `bound` has a conserved total, which only a long run-in can keep."""
    return sde.Model(
        ["depot", "central", "free", "held"][: 4 if bound else 2],
        drift=lambda x, p, t: (
            {"depot": -p.ka * x.depot, "central": p.ka * x.depot - p.k * x.central}
            | (
                {"free": x.held - bound * x.central * x.free, "held": bound * x.central * x.free - x.held}
                if bound
                else {}
            )
        ),
        diffusion=(lambda x, p, t: {"central": noise * p.a}) if noise else None,
        initial=lambda p: {"free": 1} if bound else {},
        observe=lambda x, p, t: sde.Normal(x.central / 30 + (x.held if bound else 0), p.a),
        doses=lambda p: {1: sde.Dose("depot", lag=p.lag)},
        parameters=models._positive(ka=1.2, k=0.12, a=0.3, lag=0.2),
        effects={"k": sde.Effect(0.3)},
    )


SMOOTH = {
    "extended filter": lambda: (models.logistic(r=0.2, K=0.2), models.workload("logistic", 2), Kalman(0.25)),
    "counts": lambda: (*models.case("epil_poisson"), None),
    "repeated doses": lambda: (*models.case("pheno"), None),
    "infusions, censoring and occasions": infused,
    "stiff": stiff,
    "steady states of the extended filter": lambda: steady(models.saturable(), Kalman(0.5, substeps=8)),
    "steady states of linear equations with noise": lambda: steady(tablet(noise=10)),
    "steady states by a long run-in": lambda: steady(tablet(bound=0.005)),
}


@pytest.mark.long
@pytest.mark.parametrize("outer", [Laplace(), AdaptiveGaussHermite(2)], ids=str)
@pytest.mark.parametrize("name", SMOOTH)
def test_the_slope_is_that_of_the_rules_own_value(name, outer):
    model, data, inner = SMOOTH[name]()
    settings = sde.Likelihood(model, data, inner, outer).marginal().settings
    lik = sde.Likelihood(model, data, settings["inner"], outer)
    assert lik.estimator.has_scores(lik.plan(lik.study.theta(None)).settings)
    truth = differences(lambda theta: lik.marginal(theta).value, starts(model), 1e-3)
    pd.testing.assert_series_equal(lik.gradient().value, truth, rtol=2e-3, atol=2e-3)


@pytest.mark.long
def test_slopes_at_a_steady_state_are_those_of_a_long_series_to_rounding(monkeypatch):
    """Differences would be too rough: curvatures take these slopes' third differences."""
    monkeypatch.delattr(slopes, "run_without_noise")
    monkeypatch.setattr(slopes, "MOST_NUMBERS", 30)
    values = np.array([[1.2, 30, 5, 30, 0.05, 0.1], [0.7, 45, 9, 22, 0, 0.2]])
    nodes = Nodes(np.zeros(2, int), values[:, None], np.zeros(2, np.uint64), values)
    at_steady_state, written_out = (
        Kalman(0.5).slopes(sde.Likelihood(models.saturable(), data).study, nodes, 1)
        for data in models.steady_and_written_out([10.5, 10.1, 5.8])
    )
    np.testing.assert_allclose(at_steady_state.by_parameter, written_out.by_parameter, rtol=1e-7)
    assert at_steady_state.cost < written_out.cost / 5


def test_an_integrand_with_two_modes():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m**2, p.a),
        parameters={"m": sde.real(0.3), "a": sde.positive(0.5)},
        effects={"m": sde.Effect(1)},
    )
    y, z = np.array([1.0, 1.6, 0.9]), np.linspace(-8, 8, 4001)[:, None]

    def log_likelihood(theta):
        logs = stats.norm.logpdf(y, (theta["m"] + theta["omega_m"] * z) ** 2, theta["a"]) - z**2 / 2
        return special.logsumexp(logs, axis=0).sum()

    found = sde.Likelihood(model, models.table(0, y, range(3)), outer=Sobol(16384)).gradient(seed=1)
    assert_within_errors(found, differences(log_likelihood, starts(model)), 0.02)


def test_a_slope_that_meets_infinity_on_the_way_back():
    """The branch that is not taken is NaN, and 0 times that is not 0."""
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(np.where(t > 0, p.k * np.log(p.k * t), 0), 1),
        parameters={"k": sde.positive(2)},
    )
    found = sde.Likelihood(model, models.table([0, 1], [0.3, 1.0])).gradient().value["k"]
    assert found == pytest.approx((1 - 2 * np.log(2)) * (np.log(2) + 1), rel=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(("seed", "by_replay"), [(0, False), (12, True)], ids=["double well", "counts"])
def test_particles_against_the_forward_equation(seed, by_replay):
    case = Case(seed)
    [(problem, y, ends)], names = case.problems, [f"{name}1" for name in maxima.NAMES]
    f = maxima.likelihood_of(problem, y, maxima.Grid(ends[1], 129, 15))
    truth = differences(
        lambda theta: f(np.array(list(theta.values())) ** maxima.POWERS), {name: case.theta[name] for name in names}
    )
    lik = sde.Likelihood(case.model, case.data)
    assert lik.plan(lik.study.theta(case.theta)).trusts_guide == by_replay
    found = lik.gradient(case.theta, seed=1)
    sizes = pd.Series({name: max(abs(case.theta[name]), 0.3 * (name == "c1")) for name in names})
    assert_within_errors(found, truth, 1.5 / sizes, slack=0.15 / sizes)  # the slack is for the time step
    assert found.leaves_out == ["the time step"]


def test_nodes_keep_pace_with_a_parameter_that_moves_a_narrow_mode():
    """Km has no effect of its own, but the data fix Vm / Km far more closely than either."""
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.Vm / (p.Km + t), 0.01),
        parameters={"Vm": sde.positive(2), "Km": sde.positive(3)},
        effects={"Vm": sde.Effect(0.5)},
    )
    level = sde.Likelihood(model, models.table([0.1, 0.2], [0.75, 0.73])).subjects
    thetas = np.array([[2, 3, 0.5], [2, 3.001, 0.5]])
    placed = level.place_by_pilot(under(Sobol(32), {0: Kalman(1)}), thetas[0])
    [followed] = level.carry({}, placed, thetas)
    [afresh] = level.place_around(under(Laplace(), {0: Kalman(1)}), thetas)
    moved, wanted = (np.diff(each.placement.centre.ravel()).item() for each in (followed, afresh))
    assert moved == pytest.approx(wanted, rel=0.005)
    widened = np.diff(np.log(followed.placement.scale.ravel())).item()
    assert widened == pytest.approx(np.diff(np.log(afresh.placement.scale.ravel())).item(), abs=2e-5)


def test_there_is_no_slope_where_the_likelihood_is_zero():
    model = sde.Model(observe=lambda x, p, t: sde.Poisson(p.k * t), parameters={"k": sde.positive(2)})
    with pytest.raises(sde.ModelError, match=r"no slope in k.*Subject 1, row 0"):
        sde.Likelihood(model, models.table([0, 1], [3, 1])).gradient()


def test_the_modes_of_many_effects_are_found_by_slopes():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m, p.a),
        parameters={"m": sde.real(0.2), "a": sde.positive(0.5)},
        effects={"m": [sde.Effect(1), sde.Effect(0.7, within="OCC")]},
    )
    occasion, y = np.repeat(range(14), 2), np.random.default_rng(1).normal(size=28)
    covariance = 1 + 0.49 * (occasion[:, None] == occasion) + 0.25 * np.eye(28)
    for outer in (Laplace(), sde.outer.ConditionalMode()):
        lik = sde.Likelihood(model, models.table(range(28), y, OCC=occasion), outer=outer)
        assert lik.marginal().value == pytest.approx(exact.normal_log_density(y - 0.2, covariance), abs=1e-6)
    [batch] = lik.subjects.place(lik.plan(theta := lik.study.theta(None)).settings, theta)
    assert isinstance(lik.subjects.pilot(batch), WithSlopes)


def test_one_subjects_short_steps_do_not_cost_the_others_their_slopes():
    """They would fill the tape if the subject with the long record took them too."""
    data = models.table([0.01, 1000], [0.1, 0.2], [1, 2])
    model = models.ou(drift=lambda x, p, t: {"X": -np.tanh(x.X)})
    lik = sde.Likelihood(model, data, {1: Kalman(0.001), 2: Kalman(1)}, Laplace())
    assert lik.estimator.has_scores(lik.plan(lik.study.theta(None)).settings)
    lik = sde.Likelihood(model, data, Kalman(0.001), Laplace())
    assert not lik.estimator.has_scores(lik.plan(lik.study.theta(None)).settings)


def test_a_spike_at_the_best_start_does_not_hide_the_mode():
    """As where steps are barely stable: beyond some value of the first effect the integrand is rough, and as high."""

    def log_f(which, z):
        smooth = -((z - 0.1) ** 2).sum(axis=-1) / 0.02
        return np.where(
            abs(z[..., 0]) > 0.5, (z**2).sum(axis=-1) / 2 - 1.5 + 0.1 * np.cos(1e3 * z).sum(axis=-1), smooth
        )

    start = Placement.of(np.zeros((1, 1, 4)), np.eye(4)[None, None], np.zeros((1, 1)), np.zeros((1, 1, 0)))
    [(_, found)] = find_modes(log_f, start, 1, 1e-6)
    np.testing.assert_allclose(found.centre.ravel(), 0.1 * 100 / 101, atol=1e-4)
