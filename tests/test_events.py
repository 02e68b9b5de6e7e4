"""Totals that restart, times to events, scores and the latest dose, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

import sdepf as sde

NAN = np.nan


def table(**columns):
    return sde.read_data(pd.DataFrame({"ID": 1} | columns))


def assert_right(result, exact):
    assert result.se < 0.15
    assert abs(result.value - exact) < 4 * result.se + np.nan_to_num(result.step_bias) + 1e-3


TOTALS = sde.Model(
    states=["rate", "total"],
    drift=lambda x, p, t: {"total": x.rate},
    diffusion=lambda x, p, t: {"rate": 1},
    initial=lambda p: {"rate": 5},
    accumulate=["total"],
    observe=lambda x, p, t: sde.Normal(x.total, 0.5),
)
REPORTS, WEEKS_REPORTED = np.array([5.3, 4.1, 6.6, 7.9]), np.array([0, 1, 3, 4.0])
OF_WEEKS = np.minimum.outer(WEEKS_REPORTED, WEEKS_REPORTED) + 0.5 - np.eye(4) / 6  # the totals' covariance
WEEKLY = {"TIME": [1, 2, 3, 4, 5], "DV": np.insert(REPORTS, 2, NAN)}


@pytest.mark.parametrize("columns", [{}, {"DV": np.insert(REPORTS, 2, 99), "MDV": [0, 0, 1, 0, 0]}], ids=["NA", "MDV"])
@pytest.mark.parametrize("inner", [None, sde.inner.Bootstrap(4096, 0.125, "rk4"), sde.inner.Guided(64, 0.125, "rk4")])
def test_a_total_restarts_even_where_it_was_not_reported(inner, columns):
    exact = stats.multivariate_normal([5] * 4, OF_WEEKS + 0.25 * np.eye(4)).logpdf(REPORTS)
    result = sde.Likelihood(TOTALS, table(**WEEKLY | columns), inner).marginal(seed=1)
    assert result.se < 0.03
    assert abs(result.value - exact) < 4 * result.se + 0.005


def test_added_points_do_not_restart_a_total():
    lik = sde.Likelihood(TOTALS, table(**WEEKLY))
    exact = 5 + OF_WEEKS @ np.linalg.solve(OF_WEEKS + 0.25 * np.eye(4), REPORTS - 5)
    seen = sde.smooth(lik, seed=1, points=14).dropna(subset="DV")
    assert (seen["total_mc_se"] < 0.03).all()
    assert (abs(seen["total_mean"] - exact) < 4 * seen["total_mc_se"] + 0.01).all()
    later = sde.forecast(lik, None, table(TIME=[6, 7], DV=NAN), seed=1)
    np.testing.assert_allclose(later["total_mean"] / later["rate_mean"], [1, 2], atol=0.05)


def test_outputs_at_one_time_see_the_same_total():
    model = sde.Model(
        ["total"],
        drift=lambda x, p, t: {"total": 2},
        accumulate=["total"],
        observe=lambda x, p, t: {"a": sde.Normal(x.total, 1), "b": sde.Normal(x.total, 1)},
    )
    drawn = sde.simulate(model, table(TIME=[1, 1, 4, 4], DVID=list("abba"), DV=NAN), seed=1)
    np.testing.assert_allclose(drawn["total"], [2, 2, 6, 6])


def test_a_hazard_that_follows_a_diffusion():
    """With the hazard W² / 2, survival is cosh(t)^(-1/2)."""
    model = sde.Model(["W"], diffusion=lambda x, p, t: {"W": 1}, observe=lambda x, p, t: sde.Event(x.W**2 / 2))
    t, seen = np.array([0.4, 1.1, 2.5, 2.0]), np.array([1, 1, 1, 0])
    exact = (seen * np.log(np.tanh(t) / 2) - np.log(np.cosh(t)) / 2).sum()
    assert_right(sde.Likelihood(model, table(ID=range(4), TIME=t, DV=seen)).marginal(seed=1), exact)

    drawn = sde.simulate(model, table(TIME=[30.0], DV=NAN), replicates=4000, seed=1)
    assert (drawn["DV"] == 1).all()
    assert stats.kstest(np.cosh(drawn["TIME"]) ** -0.5, "uniform").pvalue > 0.001


@pytest.mark.parametrize("seen", [0, 1])
def test_a_kalman_filter_keeps_survival_under_one(seen):
    """The cumulative hazard's variance is far over twice its mean, where a normal one gives a chance above 1."""
    model = sde.Model(["W"], diffusion=lambda x, p, t: {"W": 1}, observe=lambda x, p, t: sde.Event(np.exp(3 * x.W)))
    mean, variance = 4, 9 * 4**3 / 3  # linearised
    gamma = stats.gamma(mean**2 / variance, scale=variance / mean)
    found = sde.Likelihood(model, table(TIME=[4.0], DV=seen), sde.inner.Kalman(0.01, "rk4")).marginal()
    assert found.value == pytest.approx(np.log(1 - integrate.quad(lambda h: np.exp(-h) * gamma.sf(h), 0, 50)[0]), 1e-3)


def weibull(frailty=None, **options):
    return sde.Model(
        observe=lambda x, p, t: sde.Event(p.rate * p.shape * t ** (p.shape - 1), **options),
        parameters={"rate": sde.positive(0.3), "shape": sde.positive(0.7)},
        effects={"rate": sde.Effect(frailty)} if frailty else None,
    )


WEIBULL, FRAIL = weibull(), weibull(0.6, repeats=True)


@given(st.lists(st.tuples(st.floats(0.1, 5), st.sampled_from(["none", "event", "within"])), min_size=1, max_size=5))
def test_any_course_of_events_has_its_closed_form(rows):
    gaps, kinds = map(np.array, zip(*rows, strict=True))
    t = np.cumsum(gaps)
    rise = np.diff(0.3 * t**0.7, prepend=0)
    exact = np.select(
        [kinds == "none", kinds == "event"], [-rise, np.log(0.21 * t**-0.3) - rise], np.log(-np.expm1(-rise))
    )
    data = table(TIME=t, DV=(kinds != "none") * 1, CENS=(kinds == "within") * 1)
    assert_right(sde.Likelihood(WEIBULL, data).marginal(seed=1), exact.sum())


def test_repeated_events_with_a_frailty():
    t = np.array([0.5, 0.9, 3.0])

    def given_effect(b):
        rate = 0.3 * np.exp(b)
        return (rate * 0.7 * t**-0.3).prod() * np.exp(-rate * 4**0.7) * stats.norm.pdf(b, 0, 0.6)

    data = table(TIME=[*t, 4], DV=[1, 1, 1, 0])
    assert_right(sde.Likelihood(FRAIL, data).marginal(seed=1), np.log(integrate.quad(given_effect, -6, 6)[0]))
    counts = sde.simulate(FRAIL, data, replicates=4000, seed=1).groupby("replicate")["DV"].sum()
    assert counts.sem() < 0.03
    assert abs(counts.mean() - 0.3 * 4**0.7 * np.exp(0.18)) < 4 * counts.sem()


def trial(model, seed=1):
    drawn = sde.simulate(model, table(ID=range(300), TIME=4.0, DV=NAN), seed=seed)
    return sde.Likelihood(model, sde.read_data(drawn[["ID", "TIME", "DV"]]))


@pytest.mark.long
def test_the_checks_of_events_pass_the_true_hazard_and_fail_another():
    lik, wrong = trial(WEIBULL), {"shape": 1.4}
    assert sde.residuals(lik, seed=1).p_values["uniformity"] > 0.01
    assert sde.residuals(lik, wrong, seed=1).p_values["uniformity"] < 1e-4

    rows, curve = lik.data.observations, sde.predictive_check(lik, seed=1).table
    ended = stats.CensoredData.right_censored(rows["TIME"], rows["DV"] == 0)
    np.testing.assert_allclose(curve["observed"], stats.ecdf(ended).sf.evaluate(curve["TIME"]))
    np.testing.assert_allclose(curve["median"], np.exp(-0.3 * curve["TIME"] ** 0.7), atol=0.01)
    other = sde.predictive_check(lik, wrong, seed=1)
    assert other.table["observed"].between(other.table["low"], other.table["high"]).mean() < 0.5
    assert "Kaplan" in sde.plot.predictive_check(other).axes[0].get_legend().get_texts()[1].get_text()


@pytest.mark.long
def test_a_simulation_study_draws_new_event_times():
    found = sde.simulation_study(WEIBULL, table(ID=range(150), TIME=4.0, DV=NAN), replicates=12, seed=1).summary
    assert (abs(found["bias"]) < 4 * found["bias_se"]).all()
    assert (found["sd"] / found["mean_se"]).between(0.4, 1.8).all()


def test_samples_end_with_a_fatal_event():
    model = sde.Model(observe=lambda x, p, t: {"y": sde.Normal(t, 1), "death": sde.Event(0.5)})
    design = table(TIME=[1, 2, 3], DVID=["y", "y", "death"], DV=NAN)
    drawn = sde.simulate(model, design, replicates=4000, seed=1)
    alive = drawn.query("DVID == 'y'").groupby("TIME").size() / 4000
    np.testing.assert_allclose(alive, np.exp([-0.5, -1]), atol=4 * 0.5 / np.sqrt(4000))
    assert (drawn.groupby("replicate")["DVID"].last() == "death").all()


SCORES = sde.Model(observe=lambda x, p, t: sde.Ordinal(p.m, [-1, p.c, 2]), parameters={"c": sde.real(0.5)})


@given(st.floats(-8, 8), st.integers(0, 3), st.sampled_from([0, 1, -1]))
def test_a_score_has_its_chance(m, score, side):
    chances = np.diff(expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - m))
    chance = {0: chances[score], 1: chances[:score].sum(), -1: chances[score + 1 :].sum()}[side]
    if chance:
        value = sde.Likelihood(SCORES, table(DV=[score], CENS=side, m=m)).marginal().value
        assert value == pytest.approx(np.log(chance), abs=1e-8)


def test_scores_are_drawn_with_their_chances():
    drawn = sde.simulate(SCORES, table(DV=[NAN], m=0.3), replicates=5000, seed=1)["DV"]
    chances = np.diff(expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.3))
    assert stats.chisquare(np.bincount(drawn.astype(int)), 5000 * chances).pvalue > 0.001


FED = sde.Model(
    ["A"],
    drift=lambda x, p, t: {"A": sde.last_dose() * np.exp(-sde.since_dose()) - 0.3 * x.A},
    doses=lambda p: {1: sde.Dose("A", bioavailability=0)},
    observe=lambda x, p, t: sde.Normal(x.A, 1),
)


def fed(doses, time):
    """Each dose's input stops at the next."""
    ends = [*(each for each, _ in doses[1:]), np.inf]
    spans = [
        (amount, begins, min(end, time)) for (begins, amount), end in zip(doses, ends, strict=True) if begins < time
    ]
    return sum(a / 0.7 * (np.exp(-0.3 * (e - b)) - np.exp(b - e)) * np.exp(-0.3 * (time - e)) for a, b, e in spans)


@pytest.mark.parametrize(
    ("columns", "doses"),
    [
        ({}, [(1, 100)]),
        ({"ADDL": [2, 0, 0], "II": [2, 0, 0]}, [(1, 100), (3, 100), (5, 100)]),
        ({"SS": [1, 0, 0], "II": [2, 0, 0]}, [(1 + 2 * k, 100) for k in range(-60, 1)]),
    ],
    ids=["single", "repeats", "steady state"],
)
def test_the_latest_dose(columns, doses):
    drawn = sde.simulate(FED, table(TIME=[1, 2.5, 6], AMT=[100, 0, 0], DV=NAN, **columns), seed=1)
    np.testing.assert_allclose(drawn["A"], [fed(doses, 2.5), fed(doses, 6)], rtol=1e-4)


@pytest.mark.parametrize(
    ("observe", "columns", "theta", "message"),
    [
        (
            lambda x, p, t: sde.Event(p.c - p.z),
            {"DV": [0, 1], "z": [0, 3]},
            None,
            "(?s)Subject b, row 1.*hazard.*negative",
        ),
        (lambda x, p, t: sde.Event(p.c), {"DV": [0, 2]}, None, "Subject b, row 1.*1 for an event"),
        (lambda x, p, t: sde.Ordinal(p.c, [0, 1]), {"DV": [2, 3]}, None, "Subject b, row 1.*from 0 to 2"),
        (lambda x, p, t: sde.Ordinal(0, [0, p.c]), {"DV": [2, 1]}, {"c": -1}, "subject a, row 0.*rising order"),
        (lambda x, p, t: sde.Gamma(p.c, 2), {"DV": [2, 0]}, None, "Subject b, row 1.*positive"),
        (lambda x, p, t: sde.Beta(0.5, p.c), {"DV": [0.5, 1]}, None, "Subject b, row 1.*between 0 and 1"),
    ],
)
def test_a_mistake_is_named_with_its_row(observe, columns, theta, message):
    model = sde.Model(observe=observe, parameters={"c": sde.real(1)})
    with pytest.raises((sde.DataError, sde.ModelError), match=message):
        sde.Likelihood(model, table(ID=["a", "b"], TIME=1.0, **columns)).marginal(theta, seed=1)


def test_mistakes_in_the_model_are_named_at_once():
    with pytest.raises(sde.ModelError, match=r"'case', which is not a state.*cases"):
        sde.Model(["cases"], accumulate=["case"], observe=lambda x, p, t: sde.Poisson(x.cases))
    with pytest.raises(sde.ModelError, match="rising order"):
        sde.Model(observe=lambda x, p, t: sde.Ordinal(0, [1, 0]))
