"""Tables that tools read differently, against amounts and densities worked out by hand."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import sdepf as sde
from sdepf.data.dialects import DIALECTS, RULES
from sdepf.jobs.digest import digest

from . import models


def read(rows, dialect=None, **options):
    return sde.read_data(io.StringIO(rows.replace(" ", "\n")), dialect=dialect, **options)


def decay(**changes):
    parts = {
        "states": ["A"],
        "drift": lambda x, p, t: {"A": -p.k * x.A},
        "observe": lambda x, p, t: sde.Normal(x.A, p.a),
        "parameters": {"k": sde.positive(0.1), "a": sde.positive(2)},
    }
    return sde.Model(**parts | changes)


def left(*hours):
    return np.exp(-0.1 * np.array(hours))


FED = {"doses": lambda p: {1: sde.Dose("A", bioavailability=1 - 0.5 * p.FOOD)}}
SCALED = {"drift": lambda x, p, t: {"A": -p.k * p.W * x.A}}
BEGUN = {"initial": lambda p: {"A": 100}}
TIED = "ID,TIME,{},{} 1,0,100,. 1,10,.,1 1,10,100,. 1,20,100,. 1,20,.,1"
TROUGH, PEAK = 100 * left(10)[0], 100 * left(0, 10, 20).sum()

#: A table, the model's changes, the row that is refused without a dialect, and the amounts under some.
DOUBTFUL = {
    "an empty flag": (
        "ID,TIME,EVID,AMT,DV,FOOD 1,0,1,100,.,1 1,1,0,.,1,. 1,0,4,100,.,. 1,1,0,.,1,.",
        FED,
        4,
        {"nonmem": [50, 100] * left(1), "monolix": [50, 50] * left(1), "plain": [50, 50] * left(1)},
    ),
    "a covariate that changes": (
        "ID,TIME,AMT,DV,W 1,0,100,.,1 1,2,.,1,2 1,4,.,1,4",
        SCALED,
        3,
        {"nonmem": 100 * left(4, 12), "nlmixr2": 100 * left(2, 6), "pmetrics": 100 * left(3, 9)},
    ),
    "a sample on a dose row": (
        "ID,TIME,AMT,DV 1,0,100,. 1,10,100,30 1,11,.,1",
        {},
        3,
        {"monolix": 100 * (left(0, 1) + left(10, 11)), "nonmem": 100 * (left(1) + left(11))},
    ),
    "Monolix's sample above a dose": (
        TIED.format("AMOUNT", "Y"),
        {},
        3,
        {"monolix": [TROUGH + 100, PEAK], "nlmixr2": [TROUGH + 100, PEAK], "nonmem": [TROUGH, PEAK]},
    ),
    "an ID that returns": (
        "ID,TIME,AMT,DV 1,0,100,. 1,1,.,1 2,0,10,. 2,1,.,1 1,0,1,. 1,2,.,1",
        {},
        6,
        {"nonmem": [100, 10, 1] * left(1, 1, 2), "nlmixr2": [101, 10, 101] * left(1, 1, 2)},
    ),
    "occasions that restart, without doses": (
        "ID,OCC,TIME,DV 1,1,1,1 1,1,5,1 1,2,2,1 1,2,5,1 1,3,6,1",
        BEGUN,
        4,
        {"monolix": 100 * left(0, 4, 0, 3, 4), "plain": 100 * left(1, 5, 2, 5, 6)},
    ),
    "occasions that restart, from a stated t0": (
        "ID,OCC,TIME,DV 1,1,1,1 1,1,5,1 1,2,2,1",
        BEGUN | {"t0": 0},
        4,
        {"monolix": 100 * left(1, 5, 2)},
    ),
    "occasions that restart, with doses": (
        "ID,OCCASION,TIME,AMT,DV 1,1,0,100,. 1,1,5,.,1 1,2,0,.,1 1,2,0,50,. 1,2,5,.,1",
        {},
        4,
        {"monolix": [100, 50, 50] * left(5, 0, 5)},
    ),
    "a late first record": (
        "ID,TIME,EVID,AMT,DV 1,1,2,.,. 1,3,1,10,. 1,4,0,.,1",
        BEGUN,
        2,
        {name: 100 * left(hours) + 10 * left(1) for name, hours in {"nonmem": 3, "monolix": 1, "nlmixr2": 4}.items()},
    ),
    "a DV of -99": (
        "ID,TIME,AMT,DV 1,0,100,. 1,1,.,-99 1,2,.,1",
        {},
        3,
        {"pmetrics": 100 * left(2), "nonmem": 100 * left(1, 2)},
    ),
    "INPUT": (
        "ID,TIME,AMT,INPUT,DV 1,0,100,1,. 1,0,50,2,. 1,1,.,.,1",
        {"states": ["A", "B"]},
        3,
        {"pmetrics": 100 * left(1), "nonmem": 150 * left(1)},
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_table_is_refused_until_its_dialect_is_named(name):
    rows, changes, row, amounts = DOUBTFUL[name]
    with pytest.raises(sde.DataError, match=f"row {row}: .*dialect="):
        sde.simulate(decay(**changes), read(rows))
    for dialect, expected in amounts.items():
        np.testing.assert_allclose(sde.simulate(decay(**changes), read(rows, dialect))["A"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("rows", "changes", "expected"),
    [
        ("ID,TIME,AMT,DV,W 1,0,100,.,2 1,1,.,1,. 1,2,.,1,.", SCALED, 100 * left(2, 4)),
        ("ID,TIME,DV,W 1,2,1,4 1,0,1,1 1,1,1,.", SCALED | BEGUN, 100 * left(2, 0, 1)),
        ("ID,TIME,AMT,DV,FOOD 1,0,100,.,1 1,1,.,1,. 1,1,100,.,0", FED, 50 * left(1)),
        ("ID,TIME,AMT,DV,W 1,0,100,.,1 1,1,.,1,2", {}, 100 * left(1)),
        ("ID,TIME,AMT,DV 1,5,100,0 1,6,.,1", {}, 100 * left(1)),
        ("ID,TIME,AMT,DV 1,1990,100,. 1,1991,.,1", {}, 100 * left(1)),
        ("ID,TIME,AMT,DV,OCC 1,0,100,.,1 1,1,.,1,1 1,1,.,1,2 1,2,.,1,2", {}, 100 * left(1, 1, 2)),
        ("ID,TIME,AMOUNT,Y 1,0,.,1 1,0,100,. 1,1,.,1", {"states": ["depot", "A"]}, [0, 0]),
        ("ID,TIME,DV,eventID 1,1,1,3 1,2,1,4", BEGUN, 100 * left(1, 2)),
        (TIED.format("AMT", "DV"), {}, [TROUGH, PEAK]),
    ],
)
def test_a_table_stays_plain_where_the_rules_change_nothing(rows, changes, expected):
    np.testing.assert_allclose(sde.simulate(decay(**changes), read(rows))["A"], expected, rtol=1e-5)


def test_pmetrics_has_its_own_names_and_samples_first():
    amounts = sde.simulate(decay(), read(TIED.format("DOSE", "OUT"), "pmetrics"))["A"]
    np.testing.assert_allclose(amounts, [TROUGH, PEAK - 100], rtol=1e-5)
    with pytest.raises(sde.DataError, match=r"row 6: .*dialect="):
        sde.simulate(decay(), read(TIED.format("DOSE", "OUT"), amt="DOSE", dv="OUT"))


def test_a_returning_id_gets_a_name_of_its_own():
    assert read("ID,TIME,DV 1,0,1 2,0,1 1,0,1 2,0,1 1,0,1", "nonmem").subjects == ["1", "2", "1#2", "2#2", "1#3"]


def test_nlmixr2_starts_at_a_negative_first_time():
    found = sde.simulate(decay(**BEGUN), read("ID,TIME,DV 1,-2,1 1,1,1 2,1,1", "nlmixr2"))
    np.testing.assert_allclose(found["A"], 100 * left(0, 3, 1), rtol=1e-5)


def test_hours_beside_a_date():
    rows = "ID,DATE,TIME,AMT,DV 1,10/01/24,0,5,. 1,10/02/24,2.5,.,1"
    with pytest.raises(sde.DataError, match=r"row 3: .*dialect="):
        read(rows)
    assert list(read(rows, "nonmem").records["TIME"]) == [0, 26.5]
    assert list(read(rows, "monolix", time_unit="days").records["TIME"]) == [0, 26.5 / 24]
    assert list(read(rows, "nlmixr2").records["TIME"]) == [0, 2.5]
    assert list(read(rows.replace("DATE", "DAT1"), time_unit="h").records["TIME"]) == [0, 31 * 24 + 2.5]
    assert list(read("ID,TIME,DV 1,8:00,1 1,14.75,1", "nonmem").records["TIME"]) == [0, 6.75]
    with pytest.raises(sde.DataError, match=r"row 3: .*dialect="):
        read("ID,DATE,TIME,DV 1,2024-01-01,8,1 1,2024-01-02,8,1")


def test_monolix_long_names():
    data = read(
        "ID,TIME,AMOUNT,OBSERVATION,EVENT_ID,IGNORED_OBSERVATION,IGNORED_LINE "
        "1,0,9,.,1,0,0 1,1,.,7,0,1,0 1,2,.,8,0,0,1 1,3,9,.,4,0,0 1,4,.,5,0,0,0"
    )
    assert list(data.observations["DV"]) == [5]
    assert list(data.records["reset"]) == [False, False, True, False]


LIMITED = "ID,TIME,AMT,DV,CENS,LIMIT 1,0,3,.,0,. 1,1,.,2.5,0,0 1,2,.,1,1,0 1,3,.,4,0,5 1,4,.,4,-1,5 1,5,.,2,0,."


def truncated(mean, sd):
    above, below = (
        stats.truncnorm((low - mean) / sd, (high - mean) / sd, mean, sd) for low, high in [(0, 99), (-99, 5)]
    )
    parts = above.logpdf(2.5), above.logcdf(1), below.logpdf(4), below.logsf(4), stats.norm.logpdf(2, mean, sd)
    return sum(each[k] for k, each in enumerate(parts))


def test_limit_truncates_in_nlmixr2_alone():
    with pytest.raises(sde.DataError, match=r"row 3: LIMIT.*dialect="):
        sde.Likelihood(decay(), read(LIMITED))
    mean = 3 * left(1, 2, 3, 4, 5)
    law = stats.norm(mean, 2)
    plain = law.logpdf([2.5, 0, 4, 0, 2])[::2].sum() + np.log(
        (law.cdf(1) - law.cdf(0))[1] * (law.cdf(5) - law.cdf(4))[3]
    )
    for dialect, expected in [("nlmixr2", truncated(mean, 2)), ("monolix", plain)]:
        assert sde.Likelihood(decay(), read(LIMITED, dialect)).marginal().value == pytest.approx(expected, abs=1e-4)


@pytest.mark.long
def test_truncation_under_particles_and_in_simulation():
    model, data = decay(initial=lambda p: {"A": sde.Normal(0, 1.5)}), read(LIMITED, "nlmixr2")

    def weighted(start):
        return np.exp(truncated((3 + start) * left(1, 2, 3, 4, 5), 2)) * stats.norm.pdf(start, 0, 1.5)

    lik = sde.Likelihood(model, data, tolerance=0.02)
    models.assert_close(lik.marginal(seed=1), np.log(integrate.quad(weighted, -9, 9)[0]), 0.03)
    assert sde.residuals(lik, seed=1).table["u"].between(0.01, 0.999).all()
    drawn = sde.simulate(decay(), data, replicates=2000, seed=1).query("TIME == 1")["DV"]
    mean = 3 * left(1)[0]
    assert stats.kstest(drawn, stats.truncnorm(-mean / 2, np.inf, mean, 2).cdf).pvalue > 0.01


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("dialect", [None, "nlmixr2"])
def test_a_sample_before_the_dose_is_below_its_limit_for_certain(noise, dialect):
    model = decay(
        diffusion=(lambda x, p, t: {"A": noise * x.A}) if noise else None,
        observe=lambda x, p, t: sde.Normal(x.A, 0.1 * p.a * x.A),
        effects={"k": sde.Effect(0.2)},
    )
    rest = "1,1,100,.,0,0 1,4,.,60,0,0"
    with_it, without = (
        sde.Likelihood(model, read(f"ID,TIME,AMT,DV,CENS,LIMIT {rows}", dialect), tolerance=0.03).marginal(seed=1)
        for rows in (f"1,0,.,3,1,0 {rest}", rest)
    )
    models.assert_close(with_it, without.value, 0.04, 4 * without.se + without.step_bias)


def test_linear_covariates_in_a_likelihood_and_between_its_rows():
    model = sde.Model(["X"], drift=lambda x, p, t: {"X": p.R}, observe=lambda x, p, t: sde.Normal(x.X + p.R, 1))
    lik = sde.Likelihood(model, read("ID,TIME,DV,R 1,1,0,2 1,2,0,. 1,5,0,6 1,6,0,.", covariates="linear"))
    paths = sde.smooth(lik, seed=1, points=7, draws=64)
    rain = np.interp(paths["TIME"], [1, 5], [2, 6])
    total = np.array([integrate.quad(np.interp, 0, t, ([1, 5], [2, 6]), points=[1, 5])[0] for t in paths["TIME"]])
    np.testing.assert_allclose(paths[["X_mean", "fitted_mean"]].T, [total, total + rain], atol=1e-4)
    assert lik.marginal().value == pytest.approx(stats.norm.logpdf(total + rain)[paths["DV"].notna()].sum())


def test_added_times_are_not_empty_cells_to_nonmem():
    lik = sde.Likelihood(decay(**SCALED), read("ID,TIME,AMT,DV,W 1,0,100,.,1 1,2,.,80,. 1,4,.,60,2", "nonmem"))
    paths = sde.smooth(lik, seed=1, points=5, draws=64)
    np.testing.assert_allclose(paths["A_mean"], 100 * left(*2 * (paths["TIME"] - 2).clip(0)), rtol=1e-3)


def test_a_checkpoint_tells_tools_apart_but_not_the_plain_reading():
    digests = [digest(read("ID,TIME,DV 1,1,1", each)) for each in (None, "plain", "nlmixr2")]
    assert digests[0] == digests[1] != digests[2]


def test_the_manual_has_the_same_table():
    manual = (Path(__file__).parents[1] / "docs" / "data.md").read_text("utf-8")
    assert "| " + " | ".join(f'`"{each}"`' for each in DIALECTS) + " |" in manual
    for rule, readings in RULES.items():
        assert f"| {rule} | {' | '.join(readings)} |" in manual


# Layouts and sources


def test_one_series_needs_no_id_unless_a_column_may_be_one():
    assert read("TIME,DV,rain 1,3,0.5 2,4,0.1").subjects == [1]
    assert len(read("TIME,DV 2,3 1,4 1,5").observations) == 3
    for rows in ("Plot,TIME,DV 1,1,3 1,2,4 2,1,5", "Hen,TIME,DV a,1,3 b,2,4 a,3,5", "USUBJID,TIME,DV 7,1,3 8,2,4"):
        with pytest.raises(sde.DataError, match="id=False"):
            read(rows)
        assert read(rows, id=False).subjects == [1]


cells = st.one_of(st.just(np.nan), st.floats(-50, 50))


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6))
def test_outputs_in_columns_read_as_the_long_table(values):
    wide = pd.DataFrame(values, columns=["hare", "lynx"]).rename_axis("TIME").reset_index()
    dose = pd.DataFrame({"TIME": [-1], "AMT": 5})
    long = wide.melt("TIME", var_name="DVID", value_name="DV").sort_values("TIME", kind="stable")
    found = sde.read_data(io.StringIO(pd.concat([dose, wide]).to_csv(index=False)), dv=["Hare", "lynx"])
    expected = sde.read_data(pd.concat([dose, long]))
    pd.testing.assert_frame_equal(found.records, expected.records)


def test_a_bad_cell_among_outputs_in_columns_names_its_row():
    with pytest.raises(sde.DataError, match="row 3: hare or lynx is 'few'"):
        read("Year,hare,lynx 0,30,4 1,47,few", time="Year", dv=["hare", "lynx"])
    with pytest.raises(sde.DataError, match="Did you mean 'lynx'"):
        read("Year,hare,lynx 0,30,4", time="Year", dv=["hare", "linx"])


@given(st.integers(1, 999), st.integers(1, 999), st.sampled_from(["float32", "Float32"]))
def test_single_precision_times_keep_their_order(first, interval, kind):
    frame = pd.DataFrame({"ID": 1, "TIME": (first + interval * np.arange(3)) / 10, "DV": 1, "II": interval / 10})
    frame = frame.assign(AMT=[1, 0, 0], ADDL=[2, 0, 0], EVID=[1, 0, 0])
    pd.testing.assert_frame_equal(sde.read_data(frame.astype(kind)).records, sde.read_data(frame).records)


FRAME = pd.DataFrame({"ID": ["a", "a", "b"], "TIME": np.float32([0.3, 1, 2]), "DV": [1.5, None, 3]})


@pytest.mark.parametrize("ending", ["csv.gz", "csv.bz2", "csv.xz", "zip", "parquet"])
def test_packed_files(tmp_path, ending):
    if ending == "parquet":
        pytest.importorskip("pyarrow")
    (FRAME.to_parquet if ending == "parquet" else FRAME.to_csv)(path := tmp_path / f"data.{ending}", index=False)
    assert sde.read_data(path).observations.to_numpy().tolist() == [["a", 0.3, 1.5], ["b", 2, 3]]
    path.write_bytes(gzip.compress(b"ID,TIME,DV")[:15])
    with pytest.raises(sde.DataError, match="cannot be read as"):
        sde.read_data(path)


def test_a_polars_frame():
    frame = pytest.importorskip("polars").DataFrame({"ID": ["a", "b"], "TIME": np.float32([0.3, 2]), "DV": [1, None]})
    assert sde.read_data(frame).observations.to_numpy().tolist() == [["a", 0.3, 1]]


@given(st.text("0123456789.,+-eE_ infad", max_size=6))
def test_a_cell_is_the_number_that_python_reads_or_is_refused(text):
    try:
        found = sde.read_data(pd.DataFrame({"ID": 1, "DV": [text, "0.5"]})).observations["DV"]
    except sde.DataError:
        return
    assert len(found) == 1 or found[0] == float(text)
