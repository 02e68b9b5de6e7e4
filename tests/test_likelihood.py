"""Both levels together, at settings named by the user."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sdepf as sde
from sdepf.inner import Bootstrap, Guided, Kalman
from sdepf.outer import AdaptiveGaussHermite, GaussHermite, Laplace, MonteCarlo, Sobol

from . import exact, models


@pytest.mark.parametrize(
    ("name", "inner"),
    [
        ("soybean_gompertz", Bootstrap(64, 1.0, "rk4")),
        ("ovary_ou_noise", Bootstrap(256, 0.012, "heun")),
        ("theoph", Bootstrap(32, 0.02, "heun")),
        ("soybean_gompertz", Guided(2, 0.25, "rk4")),
        ("ovary_ou_nonoise", Guided(1, 0.005, "rk4")),
    ],
    ids=str,
)
def test_real_data_match_the_exact_likelihood(name, inner):
    result, truth = (
        sde.Likelihood(*models.case(name), inner, Sobol(1024, 32)).marginal(seed=1),
        models.exact_by_subject(name),
    )
    models.assert_close(result, truth.sum(), 0.12, slack=0.01)
    by_subject = result.by_subject.rename(index=str)
    assert by_subject["se"].max() < 0.06
    assert (abs(by_subject["value"] - truth) < 4 * by_subject["se"] + 0.004).all()


@pytest.mark.parametrize(
    "known", models.EXACT["soybean_gompertz"]["euler_maruyama"][:2], ids=lambda known: known["step"]
)
def test_the_euler_chain_itself(known):
    lik = sde.Likelihood(*models.case("soybean_gompertz"), Bootstrap(64, known["step"]), Sobol(1024))
    models.assert_close(lik.marginal(seed=1), known["loglik"], 0.12)


@pytest.mark.parametrize("name", ["ovary_ou_noise", "ovary_ou_nonoise", "theoph"])
def test_kalman_with_quadrature_is_exact_for_linear_models(name):
    result = sde.Likelihood(*models.case(name), Kalman(), AdaptiveGaussHermite(9)).marginal()
    assert result.se == 0
    np.testing.assert_allclose(result.by_subject["value"], models.exact_by_subject(name), atol=5e-4)


@pytest.mark.parametrize(
    ("outer", "error"), [(Laplace(), -0.226), (AdaptiveGaussHermite(3), -0.083), (GaussHermite(5), -3.8)]
)
def test_deterministic_rules_have_their_known_errors(outer, error):
    result = sde.Likelihood(*models.case("theoph"), Kalman(), outer).marginal()
    assert result.value - models.exact_by_subject("theoph").sum() == pytest.approx(error, rel=0.05)
    assert "the quadrature" in result.leaves_out


@pytest.mark.parametrize(
    "outer", [Sobol(64), MonteCarlo(64), AdaptiveGaussHermite(5), GaussHermite(9), Laplace()], ids=str
)
def test_the_standard_error_from_one_call_matches_the_spread(outer):
    t, y = np.tile([1.0, 2, 3], 5), np.random.default_rng(1).normal(0, 0.7, 15)
    lik = sde.Likelihood(
        models.ou(effects={"s": sde.Effect(0.3)}),
        models.table(t, y, np.repeat(range(5), 3)),
        Bootstrap(32, 0.25),
        outer,
    )
    values, errors = np.array([(each.value, each.se) for each in (lik.marginal(seed=seed) for seed in range(200))]).T
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.25)


def test_correlated_effects_covariates_and_their_conditional_means():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.level + p.slope * t + 0.1 * p.WT, 0.5),
        parameters={"level": sde.real(1), "slope": sde.real(0.5)},
        effects={"level": sde.Effect(1.0), "slope": sde.Effect(0.3)},
        correlated=[("level", "slope")],
    )
    t, y = np.arange(4.0), np.array([9.1, 9.0, 10.2, 10.1])
    design, omega = np.column_stack([np.ones(4), t]), np.array([[1, -0.18], [-0.18, 0.09]])
    covariance, residual = design @ omega @ design.T + 0.25 * np.eye(4), y - 8 - 0.5 * t
    result = sde.Likelihood(model, models.table(t, y, WT=70), outer=AdaptiveGaussHermite(3)).marginal(
        {"corr_level_slope": -0.6}
    )
    assert result.value == pytest.approx(exact.normal_log_density(residual, covariance), abs=1e-6)
    np.testing.assert_allclose(
        result.effects.loc[1], omega @ design.T @ np.linalg.solve(covariance, residual), atol=1e-6
    )


def test_an_effect_on_a_fraction_adds_to_its_logit():
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.F, 0.1),
        parameters={"F": sde.fraction(0.2)},
        effects={"F": sde.Effect(1)},
    )
    value = sde.Likelihood(model, models.table([0], [0.6])).conditional(1, {"F": np.log(4)}).value
    assert value == pytest.approx(stats.norm.logpdf(0.6, 0.5, 0.1))


@pytest.mark.parametrize(
    "settings",
    [(Bootstrap(33, 1.0), Sobol(48)), (Guided(3, 1.0), AdaptiveGaussHermite(3)), (None, None)],
    ids=str,
)
def test_a_seed_gives_the_same_bits_for_any_threads_and_any_order_of_subjects(settings):
    model, frame = models.soybean(), sde.datasets.soybean().observations.iloc[:150]
    first, *others = (
        sde.Likelihood(model, sde.read_data(rows), *settings, threads=threads).marginal(seed=7)
        for rows, threads in [(frame, 1), (frame, 2), (frame, 5), (frame.sample(frac=1, random_state=1), 3)]
    )
    for other in others:
        assert (other.value, other.se) == (first.value, first.se)
        pd.testing.assert_frame_equal(other.by_subject.sort_index(), first.by_subject.sort_index(), check_exact=True)


def test_a_drawn_seed_is_recorded_and_subjects_have_their_own_noise():
    lik = sde.Likelihood(models.logistic(), models.workload("logistic", 2), Bootstrap(64, 0.5))
    result = lik.marginal()
    assert lik.marginal(seed=result.seed).value == result.value != lik.marginal(seed=result.seed + 1).value
    assert result.by_subject["value"].nunique() == 2
    assert result.cost == 2 * 16 * 64 * 24


def test_two_models_in_one_process_give_their_own_answers():
    t, y = np.array([1.0, 2]), np.array([0.5, -0.2])
    for rate in (0.5, 1.5, 0.5):
        model = models.ou(drift=lambda x, p, t, rate=rate: {"X": -rate * x.X})
        value = sde.Likelihood(model, models.table(t, y), Guided(1, 0.25)).marginal().value
        assert value == pytest.approx(exact.euler_ou(t, y, rate, 1, 0.3, 0.25)[0].sum())


def test_a_collapsed_filter_is_flagged():
    result = sde.Likelihood(*models.case("theoph"), Bootstrap(16, 0.1), Sobol(64)).marginal({"a": 0.05}, seed=1)
    assert "carry nearly all the weight" in str(result)


def test_bad_arguments_to_conditional():
    lik = sde.Likelihood(*models.case("theoph"), Kalman(0.1))
    with pytest.raises(sde.DataError, match="no subject 13"):
        lik.conditional(13)
    with pytest.raises(sde.ModelError, match="'s' has no effect"):
        lik.conditional(1, {"s": 0.1})
