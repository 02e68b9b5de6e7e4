"""Where the paths that fit the data are far from normal: several bundles, barriers, heavy tails, a blind pilot."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import sdepf as sde
from sdepf.inner import Bootstrap, Grid, Guided
from sdepf.outer import AdaptiveGaussHermite, Sobol
from sdepf.tuning import judge_guides, tuner

from . import models, nonlinear


def table(**columns):
    return sde.read_data(pd.DataFrame({"ID": 1} | columns))


@functools.cache
def hidden_square():
    """X ends at Z², so either sign of Z explains an observation that is itself linear."""
    return sde.Model(
        states=["Z", "X"],
        drift=lambda x, p, t: {"X": x.Z * x.Z},
        initial=lambda p: {"Z": sde.Normal(p.m, 1)},
        observe=lambda x, p, t: sde.Normal(x.X, p.a),
        parameters={"m": sde.real(0.2), "a": sde.positive(0.01)},
    )


def both_signs(y, m=0.2, a=0.01):
    z = np.linspace(-4, 4, 40001)[:, None]
    return np.log(integrate.trapezoid(stats.norm.pdf(z, m) * stats.norm.pdf(y, z * z, a), z, axis=0)).sum()


SQUARES = np.array([0.8, 1.1, 1.9, 2.4])
SQUARE_DATA = table(ID=range(4), TIME=1.0, DV=SQUARES)


def test_the_forward_equation_agrees_with_a_closed_form():
    theta = {"c": 0.1, "k": 0.7, "s": 0.6, "a": 0.2, "omega_c": 0.3, "x0": 0.5}
    problem = nonlinear.Problem(("reverting", "steady", "plain"), theta, np.array([1, 3, 4]), 0.5)
    t, y = np.array([0.5, 1.5, 2.0]), np.array([[0.2, -0.4, 0.1]])
    decay = np.exp(-0.7 * t)
    covariance = 0.6**2 / 1.4 * (np.exp(-0.7 * abs(t - t[:, None])) - np.outer(decay, decay)) + 0.2**2 * np.eye(3)
    covariance += 0.3**2 * np.outer(1 - decay, 1 - decay) / 0.7**2
    truth = stats.multivariate_normal.logpdf(y[0], 0.5 * decay + 0.1 * (1 - decay) / 0.7, covariance)
    assert problem.log_likelihood(y, (-4, 4)) == pytest.approx(truth, abs=1e-5)


@pytest.mark.parametrize("seed", [100, *(pytest.param(k, marks=pytest.mark.long) for k in (101, 104, 106, 112, 117))])
def test_random_models(seed):
    case = nonlinear.Case(seed)
    result = sde.Likelihood(case.model, case.data).marginal(case.theta, seed=1)
    assert result.step_bias <= 0.05
    models.assert_close(result, case.exact(), 0.11, result.step_bias)


@pytest.mark.long
@pytest.mark.parametrize("seed", [1079, 1178])
def test_an_error_that_pauses_as_the_step_shrinks_is_not_taken_for_the_limit(seed):
    case = nonlinear.Case(seed)
    chosen = sde.Likelihood(case.model, case.data).marginal(case.theta, seed=1)
    # On the same steps, but with bounded weights: so many runs of a guide alone would meet one of its rare ones.
    inner = chosen.settings["inner"].map(lambda each: Guided(32, *each.step_arguments, defended=True))
    result = sde.Likelihood(case.model, case.data, inner, sde.outer.Sobol(4096)).marginal(case.theta, seed=1)
    models.assert_close(result, case.exact(), 0.015, chosen.step_bias)


@pytest.mark.parametrize("inner", [None, Guided(64, 1, "rk4")])
def test_a_second_bundle_of_paths_is_not_lost(inner):
    result = sde.Likelihood(hidden_square(), SQUARE_DATA, inner).marginal(seed=1)
    models.assert_close(result, both_signs(SQUARES), 0.25 if inner else 0.1)


@given(st.floats(-1, 1), st.floats(0.02, 0.5), st.floats(0.3, 3))
def test_a_defended_guide_is_right_wherever_its_guide_goes(m, a, y):
    lik = sde.Likelihood(hidden_square(), table(TIME=[1.0], DV=y), Guided(8192, 1, "rk4", defended=True))
    result = lik.marginal({"m": m, "a": a}, seed=1)
    assert result.se < 0.05
    assert abs(result.value - both_signs(y, m, a)) < 5 * result.se + 1e-4


def test_a_sound_guide_is_left_alone():
    result = sde.Likelihood(models.logistic(), models.workload("logistic"), Guided(16, 0.05)).marginal(seed=1)
    assert result.settings["inner"].tolist() == [Guided(16, 0.05)]


def test_diagnose_finds_missed_paths_by_itself(monkeypatch):
    def trusting(*arguments):
        return judge_guides(*arguments)._replace(is_sound=True)

    sound = sde.diagnose(sde.Likelihood(hidden_square(), SQUARE_DATA), seed=1)
    monkeypatch.setattr(tuner, "judge_guides", trusting)
    lik = sde.Likelihood(hidden_square(), SQUARE_DATA, Guided(256, 1, "rk4"))
    shortfall = both_signs(SQUARES) - lik.marginal(seed=1).value
    found = sde.diagnose(lik, seed=1)
    assert shortfall > 1
    assert found.errors["particles"] == pytest.approx(shortfall, abs=0.2)
    assert "defended=True" in found.remedies["particles"]
    assert sound.stable.all()


@functools.cache
def unseen_scale():
    """The pilot sees no effect on the spread of X, since the observation's mean does not depend on X."""
    return sde.Model(
        states=["X"],
        initial=lambda p: {"X": sde.Normal(0, p.s)},
        observe=lambda x, p, t: sde.Normal(0, np.exp(x.X)),
        parameters={"s": sde.positive(0.4)},
        effects={"s": sde.Effect(0.8)},
    )


def over_the_scale(y):
    z, x = np.linspace(-8, 8, 641)[:, None], np.linspace(-6, 30, 3601)
    joint = stats.norm.pdf(z) * stats.norm.pdf(x, 0, 0.4 * np.exp(0.8 * z)) * stats.norm.pdf(y, 0, np.exp(x))
    return joint.sum() * 0.025 * 0.01


def test_nodes_are_placed_without_bias_where_the_pilot_is_blind():
    data = table(ID=range(3000), TIME=0.0, DV=40.0)
    result = sde.Likelihood(unseen_scale(), data, Bootstrap(128, 1), Sobol(64)).marginal(seed=1)
    ratio = np.exp(result.by_subject["value"]) / over_the_scale(40)
    assert abs(ratio.mean() - 1) < 4 * ratio.sem() < 0.015
    assert result.effects["s"].mean() > 1.5  # the prior's nodes would hardly reach there


def test_a_grid_follows_the_real_likelihood_too():
    lik = sde.Likelihood(unseen_scale(), table(TIME=[0.0], DV=40.0), Grid(200), AdaptiveGaussHermite(9))
    assert lik.marginal().value == pytest.approx(np.log(over_the_scale(40)), abs=0.02)


@pytest.mark.long
@pytest.mark.parametrize("seed", [100, 114])
def test_a_grid_is_a_second_opinion(seed):
    case = nonlinear.Case(seed)
    result = sde.Likelihood(case.model, case.data, Grid(100), AdaptiveGaussHermite(7)).marginal(case.theta)
    assert abs(result.value - case.exact()) < result.grid_error + result.step_bias + 0.01 < 0.15


def test_a_grid_integrates_an_observation_that_is_narrower_than_its_cells():
    model = sde.Model(
        states=["X"], initial=lambda p: {"X": sde.Normal(0, 1)}, observe=lambda x, p, t: sde.StudentT(x.X, 0.05, 2)
    )
    x = np.linspace(-9, 9, 36001)
    truth = np.log(integrate.trapezoid(stats.norm.pdf(x) * stats.t.pdf(1.3, 2, x, 0.05), x))
    assert sde.Likelihood(model, table(TIME=[0.0], DV=1.3), Grid(100)).marginal().value == pytest.approx(
        truth, abs=0.01
    )


def test_a_refusal_carries_the_best_result():
    case = nonlinear.Case(100)
    with pytest.raises(sde.ToleranceError, match="cost_limit") as refusal:
        sde.Likelihood(case.model, case.data, tolerance=1e-4, cost_limit=1e8).marginal(case.theta, seed=1)
    assert "outlier" not in str(refusal.value)
    assert "particles=" in str(refusal.value)
    best = refusal.value.result
    models.assert_close(best, case.exact(), 0.5, np.nan_to_num(best.step_bias))


def test_a_study_without_effects_has_the_variance_of_one_filter():
    rng = np.random.default_rng(0)
    one = np.log(stats.norm.pdf(1, rng.normal(0.2, 1, (20000, 256)) ** 2, 0.3).mean(axis=1)).std()
    rules = [None, sde.outer.MonteCarlo(16)]
    study = sde.variance_study(
        hidden_square(), table(TIME=[1.0], DV=1.0), Bootstrap(256, 1), rules, theta={"a": 0.3}, repeats=200, seed=1
    )
    assert study.summary["filters"].tolist() == [1, 16]
    np.testing.assert_allclose(study.summary["sd"], [one, one / 4], rtol=4 / np.sqrt(2 * 200))
    assert study.summary["reported_se"].isna().tolist() == [True, False]
    labels = [each.get_text() for each in sde.plot.variance(study).axes[0].get_legend().get_texts()]
    assert any("one filter" in each for each in labels)
    assert any("mean of 16 filters" in each for each in labels)


def test_a_study_that_averaged_its_filters_is_finished_that_way(tmp_path):
    def study():
        data, inner = table(TIME=[1.0], DV=1.0), Bootstrap(256, 1)
        return sde.variance_study(hidden_square(), data, inner, repeats=3, seed=1, checkpoint=tmp_path / "run.npz")

    study()
    saved = dict(np.load(tmp_path / "run.npz"))
    row = b'[[0, [0, "Bootstrap", 256, 1, "euler", "automatic", null, 0, 5, -1.5, 0.1, 8192, 0.01, 0]]]'
    np.savez(tmp_path / "run.npz", **saved | {"results": np.array(row)})
    runs = study().runs
    assert runs["value"][0] == -1.5
    assert runs["filters"].tolist() == [16] * 3


def test_a_far_effect_is_found_beyond_a_barrier():
    """Below c = -0.8 the state falls into the lower well, which takes an effect of 8 SDs."""
    model = sde.Model(
        states=["X"],
        drift=lambda x, p, t: {"X": p.c + 8 * x.X * (1 - x.X * x.X)},
        initial=lambda p: {"X": 0.101},
        observe=lambda x, p, t: sde.Normal(x.X, 0.1),
        parameters={"c": sde.real(0)},
        effects={"c": sde.Effect(0.1)},
    )
    z = np.linspace(-12, -7.5, 4501)
    end = integrate.solve_ivp(
        lambda t, x: 0.1 * z + 8 * x * (1 - x * x), (0, 1), 0.101 + 0 * z, rtol=1e-9, atol=1e-12
    ).y
    truth = np.log(integrate.trapezoid(stats.norm.pdf(z) * stats.norm.pdf(-1, end[:, -1], 0.1), z))
    result = sde.Likelihood(model, table(TIME=[1.0], DV=-1.0)).marginal(seed=1)
    models.assert_close(result, truth, 0.1, result.step_bias)


def test_a_defended_guide_keeps_the_paths_that_only_later_data_favour():
    """Only the last observation sees the constant B, and it sees it precisely."""
    model = sde.Model(
        states=["X", "B"],
        diffusion=lambda x, p, t: {"X": 1},
        initial=lambda p: {"B": sde.Normal(0, 1)},
        observe=lambda x, p, t: {1: sde.Normal(x.X, 1), 2: sde.Normal(x.B, 1e-4)},
    )
    data = table(TIME=[1.0, 2.0, 3.0], DVID=[1, 1, 2], DV=[0.3, -0.2, 1.5])
    truth = stats.multivariate_normal.logpdf([0.3, -0.2], cov=[[2, 1], [1, 3]]) + stats.norm.logpdf(1.5)
    models.assert_close(sde.Likelihood(model, data, Guided(256, 1, defended=True)).marginal(seed=1), truth, 0.05)


@pytest.mark.long
def test_a_few_subjects_that_need_shorter_steps_do_not_drag_the_rest_along():
    case = nonlinear.Case(9001, size=3)  # beside the forward equation, 8 steps lose 30 and 16 lose nothing
    lik = sde.Likelihood(case.model, case.data)
    choosing = tuner.Tuner(lik._request, lik.study.theta(case.theta))
    choosing._check_guides()
    substeps = [inner.substeps for inner, _ in choosing.settings.values()]
    assert min(substeps) >= 16 and np.median(substeps) <= 32
