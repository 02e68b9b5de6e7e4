"""The visual predictive check: do data simulated from the model look like the real ones?"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from sdepf_kernels.layout import DOSE, START, TIME

from ..errors import DataError, listed, suggest, whole_number
from ..fitting import Values, checked_theta
from ..inner.method import QUANTILES
from ..likelihood import Likelihood
from ..model.censoring import ABOVE, BELOW
from ..simulation.draws import observations_in_blocks
from ..streams import settle_seed
from ..study import Study
from ..study.binding import Binding, column_values
from ..study.doses import latest_doses
from .expectations import population_predictions
from .survival import Survival

MOST_STRATA = 24
SINCE_DOSE, PREDICTION = "TAD", "PRED"  # axes that need no column
RESERVED = ("panel", "DV", "count", "quantile", "observed", "low", "median", "high")
Bins = int | Sequence[float] | None


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """The data's quantiles beside those of simulated studies. The estimates' own uncertainty is left out.

    Attributes
    ----------
    table
        A row for each ``panel``, bin and ``quantile``: the bin's median on the axis and its ``count``, the
        ``observed`` quantile, and the ``low``, ``median`` and ``high`` of the simulated ones, which span 95%.
        For an `Event` the axis holds times, ``quantile`` is NaN, the values are the share without a first event, and
        ``count`` is those at risk.
    observations
        Each one's ``panel``, its place on the axis, and its ``DV``, corrected if the check is.
    x
        The name of the axis's column in both.
    """

    table: pd.DataFrame
    observations: pd.DataFrame
    seed: int
    x: str = "TIME"
    corrected: bool = False

    def __repr__(self) -> str:
        inside = self.table["observed"].between(self.table["low"], self.table["high"])
        return f"Predictive check: {inside.sum()} of {len(inside)} observed quantiles lie in their simulated 95% range"


def _bins(times: pd.Series, bins: int) -> pd.Series:
    """About equal counts, cut where the times leave gaps, so that samples meant for one time stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) <= bins:
        return times.rank(method="dense")
    share, gaps, cuts = np.cumsum(counts)[:-1] / len(times) * bins, np.diff(distinct), []
    for k in range(1, bins):
        near = np.flatnonzero(abs(share - k) < 0.5)
        cuts += [distinct[near[(gaps[near] * (1 - abs(share[near] - k))).argmax()]]] if near.size else []
    return pd.Series(np.searchsorted(cuts, times), times.index)


def _given_bins(places: pd.Series, edges: Sequence[float], x: str) -> pd.Series:
    """Each includes its lower edge, and the last its upper one too."""
    cuts = np.asarray(edges)
    if not (cuts.ndim == 1 and len(cuts) > 1 and cuts.dtype.kind in "iuf" and (np.diff(cuts) > 0).all()):
        raise ValueError(f"bins must be a number of bins, or their edges in rising order, not {edges!r}.")
    if (outside := places[~places.between(cuts[0], cuts[-1])]).size:
        raise ValueError(
            f"The bins run from {cuts[0]:g} to {cuts[-1]:g}, but an observation has {x} = {outside.iloc[0]:g}. Widen "
            "them; an edge may be np.inf."
        )
    return pd.Series(np.searchsorted(cuts[1:-1], places, side="right"), places.index)


class _Bin(NamedTuple):
    """Some rows, whose values are held between a ``floor`` and a ``ceiling``. It offers what `Survival` does."""

    rows: pd.DataFrame
    factor: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0

    def corrected(self, is_additive: bool) -> "_Bin":
        """Each value as if it had the bin's median ``PRED``. One whose prediction is 0 has no scale to correct."""
        own, median = self.rows["PRED"].to_numpy(), self.rows["PRED"].median()
        if is_additive:
            return self._replace(shift=median - own)
        return self._replace(factor=np.divide(median, own, out=np.ones(len(own)), where=(own > 0) & (median > 0)))

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame({"x": self.rows["x"].median(), "count": len(self.rows), "quantile": QUANTILES})

    def shown(self, values: np.ndarray) -> np.ndarray:
        return values * self.factor + self.shift

    def _quantiles(self, values: np.ndarray) -> np.ndarray:
        held = self.shown(values.clip(self.rows["floor"].to_numpy(), self.rows["ceiling"].to_numpy()))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a copy may have no survivor here
            return np.nanquantile(held, QUANTILES, axis=-1, overwrite_input=True)

    def observed(self) -> np.ndarray:
        return self._quantiles(self.rows["DV"].to_numpy())

    def of_copies(self, copies: np.ndarray) -> np.ndarray:
        return self._quantiles(copies[:, self.rows.index])


def _axis(study: Study, seen: np.ndarray, x: str) -> np.ndarray:
    """The place of each of the `seen` records."""
    data, times = study.data, study.records[:, TIME]
    values = None if x == "TIME" else column_values(data, x)
    if x == "TIME" or (values is not None and x.lower() == str(data.columns.get("time")).lower()):
        return data.records["TIME"][study.source[seen]].to_numpy()
    if values is not None:
        return pd.Series(Binding(study.model, data).covariate(x), data.records.index)[study.source[seen]].to_numpy()
    if x != SINCE_DOSE:
        known = suggest(x, [*data.table.cells.columns, SINCE_DOSE, PREDICTION], "choices")
        raise DataError(f"The check has x={x!r}, but the data have no such column. {known}")
    latest = latest_doses(study.kind, study.records)[seen]
    if not (is_dosed := study.kind[latest] == DOSE).any():
        raise DataError(f"x={x!r} is the time after the latest dose, but no observation follows one. Name a column.")
    return (times[seen] - times[latest]) * is_dosed


def _rows(study: Study, theta: np.ndarray, x: str, by: str | None, corrected: bool, threads: int) -> pd.DataFrame:
    """What the check needs of each observation, in file order."""
    data, in_file = study.data, study.file_order(study.observations)
    seen = study.observations[in_file]
    records = data.records[["TIME", "DV", "CENS"]]
    if by is not None:
        records = records.assign(stratum=Binding(study.model, data).categories(by, "The check has by").to_numpy())
    rows = records.loc[study.source[seen]].reset_index(drop=True)
    titles = np.array(["" if label is None else f"DVID {label}" for label in study.output_names], object)
    output = pd.Series(titles[study.outputs_of(seen)], dtype=object)
    rows["panel"] = (output + ", " + by + " " + rows["stratum"].astype(str)).str.lstrip(", ") if by else output
    if by is not None and rows["stratum"].nunique() > MOST_STRATA:
        raise DataError(
            f"{by} has {rows['stratum'].nunique()} values; the limit is {MOST_STRATA}. Group them in a new column."
        )
    rows["floor"] = rows["DV"].where(rows["CENS"] == BELOW).groupby(output).transform("max").fillna(-np.inf)
    rows["ceiling"] = rows["DV"].where(rows["CENS"] == ABOVE).groupby(output).transform("min").fillna(np.inf)
    is_by_prediction = x == PREDICTION and column_values(data, x) is None
    if corrected or is_by_prediction:
        rows["PRED"] = population_predictions(study, theta, threads)[in_file]
    rows["x"] = rows["PRED"] if is_by_prediction else _axis(study, seen, x)
    rows["is_event"] = study.is_event(seen)
    if study.risks:
        starts, times = np.flatnonzero(study.kind == START), study.records[:, TIME]
        period = np.searchsorted(starts, seen) - 1
        rows = rows.assign(period=period, start=times[starts[period]], due=times[seen])
    return rows


def _cells(rows: pd.DataFrame, bins: Bins, x: str, corrected: bool) -> list[_Bin | Survival]:
    """Of one panel."""
    if rows["is_event"].any():
        return [Survival(rows)]
    if bins is None or isinstance(bins, int | Real):
        count = int(np.clip(len(rows) // 12, 1, 12)) if bins is None else whole_number("bins", bins, 1000)
        labels = _bins(rows["x"], count)
    else:
        labels = _given_bins(rows["x"], bins, x)
    cells = [_Bin(part) for _, part in rows.filter(["x", "DV", "PRED", "floor", "ceiling"]).groupby(labels)]
    is_additive = corrected and (rows["PRED"] < 0).any()
    return [each.corrected(is_additive) if corrected else each for each in cells]


def predictive_check(
    lik: Likelihood,
    theta: Values = None,
    seed: int | None = None,
    *,
    replicates: int = 400,
    bins: Bins = None,
    by: str | None = None,
    x: str = "TIME",
    corrected: bool = False,
) -> PredictiveCheck:
    """Compare the 5th, 50th and 95th percentiles of the data with those of simulated copies of the study.

    Where some observations are censored, all values, real and simulated, are held at that output's tightest limit.

    Parameters
    ----------
    theta
        A `Fit`, or parameter values.
    replicates
        The number of copies.
    bins
        A number of bins, or their edges. By default there is one for about every 12 observations, and at most 12.
    by
        A column, for each of whose values there is a panel. There is always one for each output.
    x
        The axis: ``"TIME"``, any column of numbers, ``"TAD"`` for the time after the latest dose, or ``"PRED"``.
    corrected
        Multiply each value by its bin's median population prediction over its own, so that different doses and
        covariates can share a bin. In a panel with negative predictions, their difference is added instead.

    Returns
    -------
    PredictiveCheck

    Examples
    --------
    >>> check = sde.predictive_check(lik, fit, seed=1, bins=[0, 30, 50, 90], corrected=True)
    >>> sde.plot.predictive_check(check)
    """
    values, seed = checked_theta(lik, theta), settle_seed(seed)
    replicates = whole_number("replicates", replicates, 10**5, least=40)
    if not isinstance(x, str) or x in RESERVED:
        raise ValueError(f"x must be the name of a column other than {listed(RESERVED)}, not {x!r}.")
    study = Study(lik.model, lik.data, scored=False)
    rows = _rows(study, values, x, by, corrected, lik.threads)
    cells = [
        (name, cell) for name, own in rows.groupby("panel", sort=False) for cell in _cells(own, bins, x, corrected)
    ]
    table = pd.concat(
        [cell.labels.assign(panel=name, observed=cell.observed()) for name, cell in cells], ignore_index=True
    )
    rows = rows[["panel", "x", "DV"]].copy()
    for _, cell in cells:
        if isinstance(cell, _Bin):
            rows.loc[cell.rows.index, "DV"] = cell.shown(cell.rows["DV"].to_numpy())
    blocks = observations_in_blocks(study, values, replicates, seed, lik.threads)
    del study  # the blocks have their own parts of it

    def summarised(block: np.ndarray) -> np.ndarray:
        return np.vstack([cell.of_copies(block) for _, cell in cells])

    copies = np.hstack(list(map(summarised, blocks)))  # a loop would hold each block while the next is drawn
    table[["low", "median", "high"]] = np.nanquantile(copies, [0.025, 0.5, 0.975], axis=1).T
    table, rows = (each.rename(columns={"x": x}) for each in (table[["panel", *table.columns.drop("panel")]], rows))
    return PredictiveCheck(table, rows, seed, x, corrected)
