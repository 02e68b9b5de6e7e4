"""Reading tables, and checking them against a model."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sdepf as sde

from . import exact, models

CLEAN = "ID,TIME,DV,WT\nA,0,1.5,70\nA,1,2.25,70\nB,0.5,3,80\nB,2,,80\n"
KALMAN = sde.inner.Kalman(0.25, "euler")


def read(text, **options):
    return sde.read_data(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",,", ",.,").replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("ID,TIME,DV", '#Id,"time", dv '),
        "\ufeff" + CLEAN,
        "Trial 7: ID, TIME and weights\n\n" + CLEAN,
        CLEAN.rstrip(),
    ],
)
def test_a_file_saved_another_way_reads_the_same(tmp_path, text):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    data = sde.read_data(path)
    assert data.subjects == ["A", "B"]
    assert data.observations.to_numpy().tolist() == [["A", 0, 1.5], ["A", 1, 2.25], ["B", 0.5, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "file is empty"),
        ("ID,TIME,DV\n", "table is empty"),
        ("Plot,TIME,DV\n1,1,1\n", "no column 'ID'.*id=\"...\""),
        ("Title\nID,TIME,DV\n7,1,1\n\n7,2,BLQ\n", "Subject 7, row 5: DV is 'BLQ'.*leave the cell empty"),
        ("ID,TIME,DV\n1,1,2\nTotal,1,2\n", "row 3.*looks like a summary"),
        ("ID,TIME,DV\n1,1,inf\n", "not a finite number"),
        ("ID,TIME,DV\n1,,1\n", "row 2: TIME is empty"),
        ("ID,TIME,DV\n1,2024-01-02,1\n", "Give times as numbers"),
        ("ID,TIME,DV\n1,1,1\n,2,1\n", "Row 3 has no ID"),
        ("ID,TIME,DV\n1,1,1,5\n", "Row 2 does not have one cell for each"),
        ("ID,TIME,DV\n1,1,1\n1,1,5,1,5\n", "Row 3 has 5 cells"),
        ("ID TIME DV WT\n1 1 70\n", "Row 2 does not have one cell for each"),
        ("ID\tTIME\tDV\n1\t1\t1,250\n", "name the decimal mark"),
        ("ID,TIME,dv,Dv\n1,1,1,1\n", "could each be DV"),
        (
            "ID,TIME,DV,AMT,RATE\n1,0,.,5,0\n1,1,.,5,2\n",
            "row 3: RATE is '2', but infusions are not supported",
        ),
        ("ID,TIME,DV,AMT,addl\n1,0,.,5,3\n", "repeated doses are not supported"),
        ("ID,TIME,DV,AMT,SS\n1,0,.,5,1\n", "steady-state"),
        ("ID,TIME,DV,CENS\n1,0,1,1\n", "censored"),
        ("ID,TIME,DV,EVID\n1,0,1,3\n", "resets are not supported"),
        ("ID,TIME,DV,EVID\n1,0,.,1\n", "has no AMT"),
        ("ID,TIME,DV,AMT,EVID\n1,0,1,5,0\n", "EVID is not 1"),
        ("ID,TIME,DV,AMT\n1,0,.,-5\n", "cannot be negative"),
        ("ID,TIME,DV,AMT\n1,2,.,5\n1,1,1,.\n", "row 3: TIME.*sort=True"),
        ("ID,TIME,DV,AMT\n1,0,.,5\n2,0,.,5\n1,1,1,.\n", "row 4: ID.*comes back"),
    ],
)
def test_a_bad_table_gets_its_row_cause_and_remedy(text, message):
    with pytest.raises(sde.DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("changes", "text", "message"),
    [
        ({}, "ID,TIME,DV\nm,1,1\nm,-1,1\n", 'Subject m, row 3.*before t0 = 0.*t0="first"'),
        ({}, "ID,TIME,DV\n1,1,\n", "no observations"),
        ({}, "ID,Day,DV\n1,1,1\n", 'time="..."'),
        ({}, "ID,TIME,DV,AMT,CMT\n1,0,.,5,2\n1,1,1,.,.\n", "row 2: the dose goes into CMT 2"),
        ({}, "ID,TIME,DV,CMT\n1,1,1,1\n1,2,1,2\n", "row 3: the observations differ in CMT"),
        ({}, "ID,TIME,DV,DVID\n1,1,1,a\n1,2,1,b\n", "row 3: the observations differ in DVID"),
        ({"doses": lambda p: {1: sde.Dose("X")}}, "ID,TIME,DV,DOSE\n1,1,1,5\n", 'amt="..."'),
        (
            {"observe": lambda x, p, t: sde.LogNormal(x.X, 1)},
            "ID,TIME,DV\n1,1,0\n",
            "row 2.*needs positive values",
        ),
        (
            {"observe": lambda x, p, t: {1: sde.Normal(x.X, 1)}},
            "ID,TIME,DV,DVID\n1,1,1,2\n",
            "'2' has no distribution",
        ),
        (
            {"observe": lambda x, p, t: sde.Exact(x.X)},
            "ID,TIME,DV\n1,1,1\n1,1,2\n",
            "row 3.*differs from another",
        ),
        (
            {"initial": lambda p: {"X": p.WT}},
            "ID,TIME,DV,WT\n1,1,1,70\n2,1,1,\n",
            "Subject 2, row 3.*WT.*missing",
        ),
        ({"initial": lambda p: {"X": p.SEX}}, "ID,TIME,DV,SEX\n1,1,1,F\n", "SEX, but it is 'F'.*0 and 1"),
    ],
)
def test_a_table_that_does_not_suit_the_model(changes, text, message):
    with pytest.raises(sde.DataError, match=message):
        sde.Likelihood(models.ou(**changes), read(text))


def test_ids_keep_their_spelling():
    assert read("ID,TIME,DV\n007,1,1\n7,1,1\nNA,1,1\n").subjects == ["007", "7", "NA"]
    assert read("ID,TIME,DV\n1.1,1,1\n1.10,1,1\n").subjects == ["1.1", "1.10"]
    assert models.table(1, 1, [2.0, 10.0]).subjects == [2, 10]


def test_unused_columns_and_rows_are_harmless():
    data = read("C,ID,TIME,DV,AMT,RATE,MDV,SS\n.,1,0,0,5,0,1,.\nC,1,1,9,0,0,0,.\n.,1,2,BLQ,0,0,1,0\n.,1,3,4,0,0,0,.\n")
    assert (data.observations["DV"].tolist(), data.doses["AMT"].tolist()) == ([4], [5])
    assert len(read("ID,TIME,DV,rate\n1,1,1,0.5\n", rate=False).observations) == 1
    assert len(read("ID,TIME,rate\n1,1,0.5\n", dv="rate").observations) == 1


def test_a_frame_is_left_alone_and_its_own_labels_name_the_rows():
    frame = pd.DataFrame({"ID": ["a", "a"], "TIME": [2, 1], "DV": [1, "high"]}, index=["first", "second"])
    before = frame.copy()
    with pytest.raises(sde.DataError, match="Subject a, row second"):
        sde.read_data(frame)
    pd.testing.assert_frame_equal(frame, before)


def test_bundled_data():
    sizes = {
        "soybean": (48, 412, 0),
        "theophylline": (12, 132, 12),
        "ovary": (11, 308, 0),
        "orange": (5, 35, 0),
    }
    for name, size in sizes.items():
        data = getattr(sde.datasets, name)()
        assert (len(data.subjects), len(data.observations), len(data.doses)) == size


rows = st.tuples(st.sampled_from("abc"), st.sampled_from([0, 0.3, 0.7, 1, 2.5]), st.just(np.nan) | st.floats(-2, 2))


@given(st.lists(rows, min_size=1, max_size=12).filter(lambda rows: any(dv == dv for *_, dv in rows)))
def test_any_untidy_design_matches_a_plain_kalman_filter(rows):
    """In any order, with missing values, repeated times, observations at t0 and subjects without any."""
    frame = pd.DataFrame(rows, columns=["ID", "TIME", "DV"])
    result = sde.Likelihood(models.ou(), sde.read_data(frame), KALMAN).marginal()
    for name, part in frame.groupby("ID"):
        part = part.dropna().sort_values("TIME")
        wanted = exact.euler_ou(part["TIME"], part["DV"], 1, 1, 0.3, 0.25)[0].sum()
        assert result.by_subject.at[name, "value"] == pytest.approx(wanted, abs=1e-9)


def test_rows_at_one_time_act_in_file_order():
    model = sde.Model(
        ["depot", "central"],
        drift=lambda x, p, t: {"central": -0.5 * x.central},
        observe=lambda x, p, t: sde.Normal(x.central, 1),
        doses=lambda p: {7: sde.Dose("central", bioavailability=p.F)},
        parameters={"F": sde.fraction(0.8)},
    )
    data = read("ID,TIME,DV,AMT,CMT\n1,0,0,.,.\n1,0,.,10,7\n1,0,0,.,.\n1,2,0,.,.\n1,2,.,5,7\n1,2,0,.,.\n")
    np.testing.assert_allclose(sde.simulate(model, data)["central"], [0, 8, 8 / np.e, 8 / np.e + 4], rtol=1e-6)


def test_a_covariate_carries_forward():
    model = sde.Model(["X"], drift=lambda x, p, t: {"X": p.RAIN}, observe=lambda x, p, t: sde.Normal(x.X + p.RAIN, 1))
    data = read("ID,TIME,DV,EVID,RAIN\n1,1,0,0,2\n1,2,.,2,5\n1,3,0,0,.\n1,4,0,0,1\n")
    assert sde.Likelihood(model, data).marginal().value == pytest.approx(
        stats.norm.logpdf([2 + 2, 9 + 5, 14 + 1]).sum()
    )
