"""Files from other tools, as their authors saved them. They are not part of this repository."""

import json
from pathlib import Path

import pytest

import sdepf as sde
from benchmarks.nlmixr2.studies import warfarin

FOLDER = Path(__file__).parents[2] / "shared" / "wild"
EXPECTED = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.exists() else {}

pytestmark = pytest.mark.skipif(not EXPECTED, reason="the files are not here")


def assert_as_expected(data, name):
    expected = EXPECTED[name]
    counts = len(data.subjects), len(data.observations), len(data.doses)
    assert counts == (expected["subjects"], expected["observation_rows"], expected["dose_rows"])
    assert data.observations["DV"].sum() == pytest.approx(expected["sum_dv"], rel=1e-12, abs=1e-8)
    assert data.doses["AMT"].sum() == pytest.approx(expected["sum_amt"], rel=1e-12, abs=1e-8)


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_and_sums(name):
    columns = {role.lower(): column for role, column in EXPECTED[name]["columns"].items()}
    assert_as_expected(sde.read_data(FOLDER / name, **columns), name)


@pytest.mark.parametrize(
    "name", ["parent_metabolite.csv", "warfarin_ytype.csv", "infusion_tinf.csv", "pkpd_tab.csv", "colistin_hash_id.csv"]
)
def test_usual_names_need_no_argument(name):
    data = sde.read_data(FOLDER / name)
    assert_as_expected(data, name)
    assert {(role.lower(), column) for role, column in EXPECTED[name]["columns"].items()} <= data.columns.items()


def test_timestamps_agree_with_the_elapsed_days_beside_them():
    path = FOLDER / "timestamps_apmx.csv"
    elapsed = sde.read_data(path, time="ATFD", dv="ODV").records
    stamped = sde.read_data(path, time="DTIM", dv="ODV", time_unit="days").records
    since_first = elapsed["TIME"] - elapsed.groupby("ID")["TIME"].transform("min")
    assert stamped["TIME"].to_numpy() == pytest.approx(since_first.to_numpy(), abs=1e-3)  # ATFD has 3 decimals


@pytest.mark.long
@pytest.mark.parametrize("seed", [5, 7])
def test_warfarin_is_fitted_though_its_fastest_absorption_makes_steps_barely_stable(seed):
    """nlmixr2's FOCEi ends near -1115."""
    fit = sde.fit(sde.Likelihood(warfarin(), sde.read_data(FOLDER / "warfarin_ytype.csv")), seed=seed)
    assert fit.converged
    assert fit.loglik.value > -1113
    assert fit.se["ktr"] == pytest.approx(fit.se["ka"], rel=0.3)  # the two rates can be swapped
