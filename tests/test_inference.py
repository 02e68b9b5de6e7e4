"""Intervals, tests, several starts and saved fits."""

import dataclasses
import functools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import optimize, stats

import sdepf as sde

from . import exact, models

SAVED = models.DATA / "fit_version_1.json"


@functools.cache
def soybean():
    lik = sde.Likelihood(*models.case("soybean_gompertz"))
    return lik, sde.fit(lik, seed=1)


@pytest.mark.long
def test_the_profile_and_the_test_of_soybeans_noise():
    """The exact figures are from `python -m benchmarks.profiles`."""
    lik, fit = soybean()
    found, (low, high) = sde.profile(lik, fit, "s", seed=1), (0.02612, 0.06386)
    assert max(abs(found.low - low), abs(found.high - high)) < 0.05 * (high - low)
    assert not found.warnings
    assert sde.plot.profile(found).axes[0].get_xlabel() == "s"
    pyplot.close("all")

    without = sde.fit(lik, fixed={"s": 0}, seed=1)
    test = sde.likelihood_ratio(without, fit)
    assert abs(test.drop - 4.62) < 3 * test.se + 0.02 < 0.35
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * test.drop, 1) / 2)
    assert test.p_range[0] < stats.chi2.sf(2 * 4.62, 1) / 2 < test.p_range[1]
    table = sde.compare_fits({"ode": without, "sde": fit})
    assert table["delta_aic"].to_dict() == {"sde": 0, "ode": pytest.approx(2 * test.drop - 2)}
    assert table.at["ode", "delta_bic"] == pytest.approx(2 * test.drop - np.log(412))
    assert table.at["ode", "delta_aic_se"] == pytest.approx(2 * test.se)


def normal_sample(y):
    model = sde.Model(
        observe=lambda x, p, t: sde.Normal(p.m, p.a),
        parameters={"m": sde.real(1), "a": sde.positive(1)},
        effects={"m": sde.Effect(0.5)},
    )
    return sde.Likelihood(model, models.table(0, y.ravel(), np.arange(y.size) // 2), outer=sde.outer.Laplace())


@pytest.mark.parametrize("name", ["m", "a", "omega_m"])
def test_profiles_match_a_plain_optimiser_also_from_the_boundary(name):
    y = np.array([[0.2, 1.9], [1.5, 0.1], [1.2, 0.7], [2.2, 0.6], [0.3, 1.1], [0.9, 1.6]])

    def best(value):
        def minus(free):
            m, a, omega = np.insert(free, ["m", "a", "omega_m"].index(name), value)
            return -exact.normal_log_density(y - m, omega**2 + a**2 * np.eye(2)).sum()

        return -optimize.minimize(minus, [0.8, 0.6], method="Nelder-Mead", tol=1e-9).fun

    lik = normal_sample(y)
    fit = sde.fit(lik, seed=1)
    found = sde.profile(lik, fit, name, 0.9, seed=1)
    assert fit.boundary == ["omega_m"]
    drops = [fit.loglik.value - best(end) for end in (found.low, found.high)]
    np.testing.assert_allclose(drops, [0 if name == "omega_m" else 1.353, 1.353], atol=0.06)


def test_wald_intervals_stay_in_range():
    _, fit = soybean()
    ends, reach = fit.intervals(0.9).loc["s"], 1.6449 * fit.se["s"] / fit.estimates["s"]
    np.testing.assert_allclose(np.log(ends[["low", "high"]].astype(float) / fit.estimates["s"]), [-reach, reach], 1e-4)
    model = sde.Model(observe=lambda x, p, t: sde.Bernoulli(p.q), parameters={"q": sde.fraction(0.5)})
    ends = sde.fit(sde.Likelihood(model, models.table(0, [1] + [0] * 9))).intervals().loc["q", ["low", "high"]]
    np.testing.assert_allclose(ends.astype(float), 1 / (1 + 9 * np.exp(np.array([1.96, -1.96]) / 0.9**0.5)), rtol=0.01)


def test_several_starts_find_the_higher_maximum():
    model = sde.Model(
        observe=lambda x, p, t: {1: sde.Normal(p.m**2, 0.5), 2: sde.Normal(p.m, 2)}, parameters={"m": sde.real(-1)}
    )
    lik = sde.Likelihood(model, models.table(0, [4, 2], DVID=[1, 2]))
    fit = sde.fit(lik, [{"m": -1}, {"m": 1}], seed=1, starts=4)
    assert fit.estimates["m"] == pytest.approx(2, abs=1e-3)
    assert (np.sign(fit.starts["m"]) == [-1, 1, -1, -1]).all()
    assert "3 of 4 starts ended at another maximum" in fit.warnings[0]


def test_fits_to_different_data_are_not_compared():
    _, fit = soybean()
    other = normal_sample(np.array([[0.0, 1], [3, 2], [5, 7]]))
    with pytest.raises(ValueError, match="different data"):
        sde.compare_fits({1: fit, 2: sde.fit(other, seed=1)})
    with pytest.raises(sde.ModelError, match="no estimate of m, omega_m"):
        sde.smooth(other, fit)


def assert_same(one, other):
    for field in dataclasses.fields(one):
        a, b = getattr(one, field.name), getattr(other, field.name)
        if dataclasses.is_dataclass(a):
            assert_same(a, b)
        elif isinstance(a, pd.Series | pd.DataFrame):
            pd.testing.assert_frame_equal(
                pd.DataFrame(a), pd.DataFrame(b), check_exact=True, check_column_type=False, check_index_type=False
            )
        else:
            np.testing.assert_equal(a, b)


def test_a_saved_fit_loads_whole_and_predicts_in_a_new_process(tmp_path):
    lik, fit = soybean()
    fit.save(tmp_path / "fit.json")
    assert_same(fit, sde.load(tmp_path / "fit.json"))
    assert [each.name for each in tmp_path.iterdir()] == ["fit.json"]
    new = "models.table([90], float('nan'), '1988F1')"
    code = (
        "import sys, sdepf as sde; from tests import models; fit = sde.load(sys.argv[1]); print(fit); "
        "fit.save(sys.argv[2])\n"
        f"print(sde.forecast(sde.Likelihood(*models.case('soybean_gompertz')), fit, {new}, seed=1)['X_mean'][0])"
    )
    command = [sys.executable, "-c", code, tmp_path / "fit.json", tmp_path / "again.json"]
    printed = subprocess.run(
        command, cwd=models.DATA.parent.parent, check=True, capture_output=True, encoding="utf-8"
    ).stdout
    here = sde.forecast(lik, fit, models.table([90], np.nan, "1988F1"), seed=1)["X_mean"][0]
    assert printed == f"{fit}\n{here}\n"
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "fit.json").read_bytes()


def test_a_file_of_format_version_1_still_opens():
    fit = sde.load(SAVED)
    fit.check_data(sde.datasets.pixel())
    assert fit.estimates["omega_b0_Side"] == pytest.approx(15.7564, abs=0.05)
    assert fit.loglik.occasions["Side"].index[0] == (1, "R")
    assert fit.loglik.settings["inner"].iloc[0] == sde.inner.Kalman(scheme="exact")
    assert (len(fit.starts), fit.intervals().shape) == (2, (6, 4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "damaged or cut short"),
        (lambda text: text.replace("1074.", "1075."), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"version": 3}), "version 3, from a newer sdepf"),
        (lambda text: "[1]", "not written by fit.save"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, change, message):
    (tmp_path / "fit.json").write_text(change(SAVED.read_text()))
    with pytest.raises(ValueError, match=message):
        sde.load(tmp_path / "fit.json")
