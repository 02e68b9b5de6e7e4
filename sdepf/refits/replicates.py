"""New data sets from an old one. Each keeps every column and reading option of the original."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from sdepf_kernels.layout import TIME

from ..data import Data
from ..errors import ModelError
from ..inner.workers import thread_count
from ..model import Model
from ..model.hazards import IN_AN_INTERVAL
from ..simulation.draws import Simulation
from ..simulation.events import Events
from ..study import Study


class PathsLost(ArithmeticError):
    """A simulation gave values that no fit can use."""


def simulated(model: Model, data: Data, theta: Mapping[str, float], seed: int, threads: int | None) -> Data:
    """The design of `data` with new observations, each censored if it lies beyond its output's limit."""
    study, records = Study(model, data, scored=False), data.records.copy()
    drawn = Simulation(study, study.theta(theta), seed, thread_count(threads)).draw(range(1))
    in_file = study.file_order(study.observations)
    seen, values = study.observations[in_file], drawn.dv[in_file, 0]
    rows, output = records.loc[study.source[seen]], study.outputs_of(seen)
    if (lost := ~np.isfinite(values)).any():
        raise PathsLost(f"{data.where(rows.index[lost][0])}: the simulated path overflowed or left the model's domain.")
    is_of_events = study.is_event(seen)
    in_intervals = set(output[is_of_events & (rows["CENS"] != 0)])
    rows = rows.assign(CENS=rows["CENS"].mask(is_of_events, 0))
    truncates = data.reading("LIMIT") == "truncation"
    new = pd.DataFrame({"DV": values, "CENS": 0, "LIMIT": rows["LIMIT"].where(np.full(len(rows), truncates))})
    for side in set(rows["CENS"]) - {0}:
        limits = _limits(rows, output, side)
        far_end = rows["LIMIT"] if truncates else limits["LIMIT"]
        censored = (side * (limits["DV"] - values) > 0) & ~(side * (far_end - values) > 0)
        new[censored] = pd.DataFrame({"DV": limits["DV"], "CENS": side, "LIMIT": far_end})[censored]
    new["kind"] = np.where(drawn.is_reached[in_file, 0], "observation", "other")
    new["TIME"] = np.where(is_of_events, study.records[seen, TIME], rows["TIME"])
    for name, column in new.items():
        records.loc[rows.index, name] = column
    data = replace(data, records=records)
    return _with_events(data, study, drawn.events, in_intervals) if study.risks else data


def _with_events(data: Data, study: Study, events: Events, in_intervals: set[int]) -> Data:
    """An event gets a row of its own, or marks the next visit if the design knows that output's only by interval."""
    records, following = data.records, study.source[events.record]
    is_vague = np.isin(study.outputs_of(events.record), list(in_intervals))
    records.loc[np.unique(following[is_vague]), ["kind", "DV", "CENS"]] = "observation", 1.0, IN_AN_INTERVAL
    records = records.assign(period=records.groupby("subject")["reset"].cumsum())
    new = records.loc[following[~is_vague]].assign(TIME=events.time[~is_vague], DV=1.0, CENS=0, kind="observation")
    new = new.assign(reset=False).set_axis(len(data.table.cells) + np.arange(len(new)))
    records = pd.concat([records, new]).sort_values(["subject", "period", "TIME"], kind="stable").drop(columns="period")

    # Empty cells change no covariate, unless they mean 0 or the next row's are to hold.
    cells, later = data.table.cells, pd.Series(records.index, records.index).mask(records.index.isin(new.index)).bfill()
    added = cells.iloc[later[new.index].astype(int)].astype(object)
    if data.covariates != "next":
        added.iloc[:] = None
    table = replace(data.table, cells=pd.concat([cells.astype(object), added]))
    return replace(data, records=records, table=table, dialect=data.dialect or "plain")


def _limits(rows: pd.DataFrame, output: np.ndarray, side: int) -> pd.DataFrame:
    """For each row, the DV and LIMIT of its own censoring on this side, else its subject's, else the commonest."""
    known = rows[["DV", "LIMIT"]].fillna(-side * np.inf).where(rows["CENS"] == side)
    own = known.groupby([output, rows["subject"]]).ffill().groupby([output, rows["subject"]]).bfill()
    commonest = known.assign(output=output).value_counts().reset_index().drop_duplicates("output").set_index("output")
    limits = own.fillna(commonest.reindex(output).set_axis(rows.index)[["DV", "LIMIT"]])
    return limits.mask(np.isinf(limits))


def resampled(model: Model, data: Data, seed: int) -> tuple[Data, dict[str, str]]:
    """Subjects drawn with replacement, and the old ID of each. The second copy of subject 7 is "7#2".

    Subjects that share effects are not independent, so they are drawn as whole groups.
    """
    study = Study(model, data)
    labels = np.array([str(label) for label in study.units])
    units = np.sort(np.argsort(labels)[np.random.default_rng(seed).integers(len(labels), size=len(labels))])
    copies = np.arange(len(units)) - np.searchsorted(units, units) + 1
    members = pd.RangeIndex(len(data.subjects)).groupby(study.unit_of)
    picks, draw = np.array([(k, n) for n, unit in enumerate(units) for k in members[unit]]).T
    origins = {f"{data.subjects[k]}#{copies[n]}": str(data.subjects[k]) for k, n in zip(picks, draw, strict=True)}

    edges = np.searchsorted(data.records["subject"], np.arange(len(data.subjects) + 1))
    records = data.records.iloc[np.concatenate([np.arange(edges[k], edges[k + 1]) for k in picks])]
    subject, cells = (
        np.repeat(np.arange(len(picks)), np.diff(edges)[picks]),
        data.table.cells.iloc[records.index].copy(),
    )
    if shared_by := model.population.shared_by:
        if shared_by.lower() in map(str.lower, model.covariate_lines):
            raise ModelError(f"{shared_by} is both a covariate and the groups to resample. Give each its own column.")
        groups = np.array([f"{labels[unit]}#{copy}" for unit, copy in zip(units, copies, strict=True)])
        cells[next(name for name in cells if str(name).lower() == shared_by.lower())] = groups[draw[subject]]
    records = records.reset_index(drop=True).assign(ID=np.array(list(origins), object)[subject], subject=subject)
    return replace(data, subjects=list(origins), records=records, table=replace(data.table, cells=cells)), origins
