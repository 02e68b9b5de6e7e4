"""With nothing named, the value is right within its reported errors, or the reason is given."""

import numpy as np
import pytest
from scipy import integrate, stats

import sdepf as sde
from sdepf.inner import Guided, Kalman

from . import exact, models


def assert_within_budget(result, truth, tolerance=0.1, slack=0.0):
    assert result.step_bias <= tolerance / 2
    assert not result.warnings
    models.assert_close(result, truth, tolerance * (1 + 1e-9), result.step_bias + slack)


@pytest.mark.parametrize("name", models.CASES)
def test_real_data(name):
    known = models.EXACT[name]
    at = known["at"][0] if "at" in known else known
    result = sde.Likelihood(*models.case(name)).marginal(None if "at" in known else models.exact(name, "estimates"), 1)
    assert_within_budget(result, at["loglik"])


def test_a_tighter_tolerance():
    result = sde.Likelihood(*models.case("orange_sde"), tolerance=0.01).marginal(seed=1)
    assert_within_budget(result, models.EXACT["orange_sde"]["loglik"], 0.01)


@pytest.mark.parametrize(("a", "truth"), [(0.4, -17.649), (0.02, -24.78)])
def test_the_limit_of_small_steps(a, truth):
    lik = sde.Likelihood(models.logistic(), models.workload("logistic"), tolerance=0.02)
    assert_within_budget(lik.marginal({"a": a}, seed=1), truth, 0.02, slack=0.005)
    assert_within_budget(lik.conditional(0, theta={"a": a}, seed=1), truth, 0.02, slack=0.005)


def test_precise_measurements():
    model, data = models.case("theoph")
    truth = exact.by_subject("theoph", model, data, a=0.05).sum()
    assert_within_budget(sde.Likelihood(model, data).marginal({"a": 0.05}, seed=1), truth)


def test_a_long_series():
    data = sde.read_data(sde.simulate(models.ou(), models.table(np.arange(1, 5001) / 2, np.nan), seed=1))
    mean, variance, truth = 0.0, 0.0, 0.0
    for y in data.observations["DV"]:
        mean, variance = mean * np.exp(-0.5), variance * np.exp(-1) + (1 - np.exp(-1)) / 2
        truth += stats.norm.logpdf(y, mean, np.sqrt(variance + 0.09))
        mean, variance = mean + variance / (variance + 0.09) * (y - mean), variance * 0.09 / (variance + 0.09)
    assert_within_budget(sde.Likelihood(models.ou(), data, tolerance=0.5).marginal(seed=1), truth, 0.5, slack=1e-8)


def squared_effect():
    return sde.Model(
        observe=lambda x, p, t: sde.Normal(p.b**2, 0.05), parameters={"b": 0.0}, effects={"b": sde.Effect(1)}
    )


def test_an_integrand_with_two_modes():
    area = integrate.quad(lambda b: stats.norm.pdf(b) * stats.norm.pdf(1, b * b, 0.05), -3, 3, points=[-1, 1])[0]
    assert_within_budget(sde.Likelihood(squared_effect(), models.table([0], [1])).marginal(seed=1), np.log(area))


def test_paths_with_two_modes_are_not_left_to_a_guide():
    model = models.ou(lambda x, p, t: sde.Normal(x.X**2, 0.1), initial=lambda p: {"X": 0.1})
    prior = stats.norm(0.1 / np.e, np.sqrt((1 - np.exp(-2)) / 2))
    truth = np.log(integrate.quad(lambda x: prior.pdf(x) * stats.norm.pdf(1, x * x, 0.1), -3, 3, points=[-1, 1])[0])
    data = models.table([1], [1])
    result = sde.Likelihood(model, data).marginal(seed=1)
    assert_within_budget(result, truth)
    named = sde.Likelihood(model, data, Guided(256, 0.05, "rk4")).marginal(seed=1)
    models.assert_close(named, truth, 0.1)
    assert named.settings.at[1, "inner"].defended


def square_root(s, guard):
    return sde.Model(
        ["X"],
        drift=lambda x, p, t: {"X": 1 - x.X},
        diffusion=lambda x, p, t: {"X": p.s * np.sqrt(np.maximum(x.X, 0) if guard else x.X)},
        initial=lambda p: {"X": 1},
        observe=lambda x, p, t: sde.Exact(x.X),
        parameters={"s": s},
    )


LEVELS = np.array([1, 0.6, 0.25, 0.9, 1.4, 0.4])


@pytest.mark.parametrize(("s", "guard"), [(1.2, False), (2.0, True)])
def test_square_root_noise_near_zero(s, guard):
    scale = s**2 * (1 - np.exp(-1)) / 4
    truth = stats.ncx2.logpdf(LEVELS[1:], 4 / s**2, LEVELS[:-1] * np.exp(-1) / scale, scale=scale).sum()
    assert_within_budget(
        sde.Likelihood(square_root(s, guard), models.table(range(1, 6), LEVELS[1:])).marginal(seed=1), truth
    )


def test_losing_particles_at_a_boundary_is_not_silent():
    with pytest.raises(sde.ToleranceError, match=r"subject 1.*leave the model's domain.*np\.maximum"):
        sde.Likelihood(square_root(2.0, guard=False), models.table(range(1, 6), LEVELS[1:])).marginal(seed=1)


@pytest.mark.parametrize("forcing", [0, 1e-9], ids=["exact", "by steps"])
@pytest.mark.parametrize("rate", [2e3, 1e8])
def test_the_noise_of_a_stiff_state_is_seen(forcing, rate):
    y = np.array([0.2, -0.4, 0.1])
    lik = sde.Likelihood(models.ou(drift=lambda x, p, t: {"X": -p.k * x.X + forcing * t}), models.table([1, 2, 3], y))
    truth = stats.norm.logpdf(y, 0, np.sqrt(0.1 + 0.09)).sum()
    assert_within_budget(lik.marginal({"k": rate, "s": np.sqrt(0.2 * rate)}, seed=1), truth, slack=1e-8)


def test_a_tolerance_out_of_reach_names_the_subject_and_the_level():
    with pytest.raises(sde.ToleranceError, match="cost_limit") as caught:
        sde.Likelihood(*models.case("ovary_ou_noise"), tolerance=1e-4, cost_limit=1e7).marginal()
    assert caught.value.subject in range(1, 12)
    assert caught.value.level == "nodes"
    model = models.ou(lambda x, p, t: sde.Normal(x.X**2, 1e-7))
    with pytest.raises(sde.ToleranceError, match="subject 1, at the level of the particles"):
        sde.Likelihood(model, models.table([1, 2], [1, 2]), cost_limit=1e8).marginal()


def test_the_choice_is_recorded_can_be_repeated_and_has_no_memory():
    model, data = models.case("orange_sde")
    lik = sde.Likelihood(model, data)
    result = lik.marginal(seed=3)
    again = sde.Likelihood(model, data, result.settings["inner"], result.settings["outer"]).marginal(seed=3)
    assert (again.value, again.se) == (result.value, result.se)
    assert not lik.marginal({"phi3": 30}, seed=3).settings.equals(result.settings)
    assert lik.marginal(seed=3).value == result.value


def test_only_what_is_left_open_is_chosen():
    model, data = models.case("orange_sde")
    by_nodes = sde.Likelihood(model, data, inner=Guided(2, 10, "rk4"), tolerance=0.02).marginal(seed=1)
    assert set(by_nodes.settings["inner"]) == {Guided(2, 10, "rk4")}
    assert by_nodes.se <= 0.02
    assert np.isnan(by_nodes.step_bias)
    rule = sde.outer.AdaptiveGaussHermite(7)
    by_particles = sde.Likelihood(model, data, outer=rule, tolerance=0.02).marginal(seed=1)
    assert set(by_particles.settings["outer"]) == {rule}
    assert_within_budget(by_particles, models.EXACT["orange_sde"]["loglik"], 0.02)


def test_only_a_linear_model_is_left_to_the_kalman_filter():
    def chosen(model):
        return type(sde.Likelihood(model, models.table([1, 2], [0.5, 1])).marginal(seed=1).settings.at[1, "inner"])

    assert chosen(models.ou()) is Kalman
    assert chosen(models.ou(drift=lambda x, p, t: {"X": np.where(x.X > 0, -1, 1)})) is not Kalman
    assert chosen(models.ou(initial=lambda p: {"X": sde.LogNormal(0, 1)})) is not Kalman
