"""Smoothing, forecasts, residuals and predictive checks, against dense normal calculations."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import sdepf as sde

from . import exact, models
from .test_dosing import oral, read
from .test_effects import chain, clustered, moves

AT = models.EXACT["ovary_ou_noise"]["at"][0]["parameters"]


def ovary_given(rows, times):
    """The means and SDs of U at `times`, and then of the effect, given one mare's `rows`."""
    t, y = rows["TIME"].to_numpy(), rows["DV"].to_numpy()

    def wandering(one, other):
        return AT["s"] ** 2 / (2 * AT["rate"]) * np.exp(-AT["rate"] * abs(one[:, None] - other))

    cross = np.vstack([wandering(times, t), np.full(len(t), AT["omega"] ** 2)])
    gain = np.linalg.solve(wandering(t, t) + AT["omega"] ** 2 + AT["a"] ** 2 * np.eye(len(t)), cross.T).T
    prior = np.append(np.diag(wandering(times, times)), AT["omega"] ** 2)
    mean = AT["b0"] + AT["b1"] * np.sin(2 * np.pi * t) + AT["b2"] * np.cos(2 * np.pi * t)
    return gain @ (y - mean), np.sqrt(prior - (gain * cross).sum(axis=1))


def assert_standard_normal(z, most=4.5):
    assert abs(z).max() < most
    assert 0.7 < np.sqrt((z**2).mean()) < 1.3


def test_smoothed_states_and_effects_match_the_exact_smoother():
    lik = sde.Likelihood(*models.case("ovary_ou_noise"))
    paths, effects, found = sde.smooth(lik, seed=1, points=10), sde.subject_effects(lik, seed=1), []
    for mare, rows in lik.data.observations.groupby("ID"):
        own = paths[paths["ID"] == mare]
        mean, sd = ovary_given(rows, own["TIME"].to_numpy())
        found.append(own.assign(mean=mean[:-1], sd=sd[:-1]))
        assert abs(effects.mean.at[mare, "b0"] - mean[-1]) < 4 * effects.mc_se.at[mare, "b0"] < 0.02 * sd[-1]
        assert effects.mode.at[mare, "b0"] == pytest.approx(mean[-1], abs=1e-5)
        assert effects.sd.at[mare, "b0"] == pytest.approx(sd[-1], rel=0.01)
    found = pd.concat(found)
    assert (len(found), found["DV"].count()) == (308 + 110, 308)
    assert_standard_normal((found["U_mean"] - found["mean"]) / found["U_mc_se"])
    assert (found["U_mc_se"] < 0.05 * found["sd"]).all()
    np.testing.assert_allclose(found["U_sd"], found["sd"], rtol=0.1)
    assert ((found["U_q95"] - found["U_q05"]) / found["sd"]).mean() == pytest.approx(3.29, abs=0.04)
    assert effects.shrinkage["b0"] == pytest.approx(1 - effects.mean["b0"].std() / AT["omega"])
    assert len(sde.plot.individuals(paths).axes) == 11
    assert sde.plot.effects(effects).axes[0].get_xlabel() == "Subject"
    pyplot.close("all")


def test_forecasts_for_a_known_and_a_new_subject():
    lik, times = sde.Likelihood(*models.case("ovary_ou_noise")), np.array([1.2, 1.4, 0.5])
    table = sde.forecast(lik, None, models.table([*times, 1.2], np.nan, [3, 3, 3, "new"]), seed=1, draws=4096)
    mean, sd = ovary_given(lik.data.observations.query("ID == 3"), times)
    mean, sd = np.append(mean[:-1], 0), np.append(sd[:-1], AT["s"] / np.sqrt(2 * AT["rate"]))
    assert table["TIME"].tolist() == [*times, 1.2]
    assert (abs(table["U_mean"] - mean) < 4 * table["U_mc_se"]).all()
    np.testing.assert_allclose(table["U_sd"], sd, rtol=0.05)
    spread = np.sqrt(sd[-1] ** 2 + AT["omega"] ** 2 + AT["a"] ** 2)
    assert (table["DV_q95"] - table["DV_q05"]).iloc[-1] == pytest.approx(3.29 * spread, rel=0.05)


def test_a_forecast_adds_new_doses_to_a_subjects_own():
    old, new = "ID,TIME,AMT,DV,II,ADDL\n1,0,100,.,12,3\n1,2,.,2.5,.,.\n", "1,30,50,.,.,.\n1,31,.,.,.,.\n1,90,.,.,.,.\n"
    lik, header = sde.Likelihood(oral(), read(old)), old.partition("\n")[0] + "\n"
    wanted = sde.simulate(oral(), read(old + new.replace(",.,.,.,.", ",.,1,.,.")))["central"][1:]
    np.testing.assert_allclose(sde.forecast(lik, None, read(header + new), seed=1)["central_mean"], wanted, rtol=1e-3)
    alone = sde.forecast(oral(), None, read(header + new), seed=1)["central_q50"][0]
    assert alone == pytest.approx(50 * 1.2 / 1.1 * (np.exp(-0.1) - np.exp(-1.2)), rel=1e-3)
    with pytest.raises(sde.DataError, match="row 2 of the new design: this dose is among the subject's own"):
        sde.forecast(lik, None, read(old + new))


@pytest.mark.parametrize("rule", ["previous", "next"])
def test_added_times_leave_the_covariates_as_they_were(rule):
    model = sde.Model(["X"], drift=lambda x, p, t: {"X": p.RAIN}, observe=lambda x, p, t: sde.Normal(x.X + p.RAIN, 1))
    data = read("ID,TIME,DV,EVID,RAIN\n1,1,0,0,2\n1,2,.,2,5\n1,3,0,0,.\n1,4,0,0,1\n", covariates=rule)
    paths = sde.smooth(sde.Likelihood(model, data), seed=1, points=8, draws=64).dropna(subset="DV")
    np.testing.assert_allclose(paths["X_mean"], sde.simulate(model, data)["X"])


def test_a_subject_learns_from_its_group():
    model, frame = clustered(1, 4)
    own = exact.ou_covariance(np.array([1.0, 2]), 1, 1) + 0.09 * np.eye(2) + 0.25
    gain = np.linalg.solve(np.kron(np.eye(4), own) + 0.64, np.full(8, 0.64))
    lik = sde.Likelihood(model, sde.read_data(frame))
    new = sde.forecast(lik, None, models.table([0], np.nan, "new", SITE=0), seed=1).iloc[0]
    assert abs(new["fitted_mean"] - gain @ frame["DV"]) < min(4 * new["fitted_mc_se"], 0.05)
    assert new["fitted_sd"] == pytest.approx(np.sqrt(0.25 + 0.64 * (1 - gain.sum())), rel=0.04)


@pytest.mark.parametrize("kind", ["rates", "transitions"])
def test_a_chain_is_smoothed(kind):
    counts, weights = [1, 3, 6], np.zeros(3)
    for path in itertools.product(range(3), repeat=3):
        chance = [0.9, 0.1, 0][path[0]] * np.prod([moves(kind, 0.2, 1)[pair] for pair in itertools.pairwise(path)])
        weights[path[1]] += chance * stats.poisson.pmf(counts, np.array([1, 5, 0])[list(path)]).prod()
    row = (
        sde.smooth(sde.Likelihood(chain(kind), models.table([0, 1, 2], counts)), {"omega_q": 0}, seed=1, points=4)
        .dropna(subset="DV")
        .iloc[1]
    )
    assert abs(row["ill_mean"] - weights[1] / weights.sum()) < 4 * row["ill_mc_se"] < 0.08


@pytest.mark.parametrize(("inner", "within"), [(None, 0.02), (sde.inner.Guided(8, 0.02, "rk4"), 0.15)])
def test_residuals_are_the_whitened_data_of_a_normal_model(inner, within):
    model, data = models.case("ovary_ou_noise")
    rows = data.observations.query("ID == 5")
    t, y = rows["TIME"].to_numpy(), rows["DV"].to_numpy()
    covariance = AT["s"] ** 2 / (2 * AT["rate"]) * np.exp(-AT["rate"] * abs(t[:, None] - t)) + AT["omega"] ** 2
    mean = AT["b0"] + AT["b1"] * np.sin(2 * np.pi * t) + AT["b2"] * np.cos(2 * np.pi * t)
    wanted = np.linalg.solve(np.linalg.cholesky(covariance + AT["a"] ** 2 * np.eye(len(t))), y - mean)
    table = sde.residuals(sde.Likelihood(model, sde.read_data(rows), inner), seed=1).table
    assert abs(table["z"] - wanted).max() < within
    assert (abs(table["u"] - stats.norm.cdf(wanted)) < 4 * table["mc_se"] + 1e-3).all()


def simulated(model, times, subjects):
    frame = pd.DataFrame({"ID": np.repeat(range(subjects), len(times)), "TIME": np.tile(times, subjects), "DV": np.nan})
    return frame.assign(DV=sde.simulate(model, sde.read_data(frame), seed=1)["DV"])


@pytest.mark.long
def test_residuals_pass_under_the_true_model_and_fail_without_its_noise():
    model = models.logistic(r=0.2, K=0.3)
    frame = simulated(model, np.arange(1, 25) / 2, 30)
    lik = sde.Likelihood(model, sde.read_data(frame))
    right = sde.residuals(lik, seed=1)
    assert (right.p_values > 0.05).all()
    assert right.table["mc_se"].max() < 0.05
    assert (sde.residuals(lik, {"s": 0}, seed=1).p_values < 1e-6).all()
    # Its own best fit takes the noise for measurement error, which leaves little but the correlation to show.
    wrong = sde.residuals(lik, sde.fit(lik, fixed={"s": 0}, seed=1), seed=1)
    assert wrong.p_values["independence"] < 1e-6
    assert len(sde.plot.residuals(wrong).axes) == 3

    good, bad = (sde.predictive_check(lik, theta, seed=2).table for theta in (None, {"s": 0, "omega_K": 0.1}))
    assert good["observed"].between(good["low"], good["high"]).mean() > 0.85
    assert bad["observed"].between(bad["low"], bad["high"]).mean() < 0.6
    assert sde.plot.predictive_check(sde.predictive_check(lik, seed=1, replicates=40)).axes[0].get_xlabel() == "Time"
    pyplot.close("all")


def test_residuals_of_counts_and_censored_values_cover_their_ranges():
    model = sde.Model(observe=lambda x, p, t: {"n": sde.Poisson(p.m), "c": sde.Normal(p.m, 1)}, parameters={"m": 2})
    poisson, normal = stats.poisson(2).cdf, stats.norm(2).cdf
    cases = [
        ("n", 0, 0, np.nan, 0, poisson(0)),
        ("n", 3, 0, np.nan, poisson(2), poisson(3)),
        ("n", 3, 1, 1, poisson(0), poisson(2)),
        ("n", 3, -1, np.nan, poisson(3), 1),
        ("c", 1, 1, np.nan, 0, normal(1)),
        ("c", 2, -1, 3, 0.5, normal(3)),
    ]
    frame = pd.DataFrame(cases * 300, columns=["DVID", "DV", "CENS", "LIMIT", "low", "high"]).rename_axis("ID")
    share = (sde.residuals(sde.Likelihood(model, sde.read_data(frame)), seed=1).table["u"] - frame["low"]) / (
        frame["high"] - frame["low"]
    )
    assert share.between(0, 1).all()
    assert min(stats.kstest(share[k::6], "uniform").pvalue for k in range(6)) > 0.005


def test_residuals_of_a_latent_count_process_are_uniform():
    model = models.ou(lambda x, p, t: sde.Poisson(p.a * np.exp(x.X)), effects={"a": sde.Effect(0.7)})
    result = sde.residuals(sde.Likelihood(model, sde.read_data(simulated(model, np.arange(1, 9) / 2, 50))), seed=1)
    assert (result.p_values > 0.05).all()
