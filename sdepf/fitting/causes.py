"""Why a likelihood has no maximum, and which observations lead a fit astray, in terms of the user's data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sdepf_kernels.layout import OBSERVE, TARGET, TIME, VALUE

from ..errors import count_of, listed
from ..model import roles
from ..study import Study
from .search import Search

VANISHED = 1e-6  # of both its starting value and the observations' size: no data are measured so finely


def rises_for_ever(search: Search, study: Study, rising: Mapping[int, bool]) -> None:
    """`rising` says, by position in θ, whether that is as the parameter grows."""
    ways = listed(f"{search.names([j])[0]} {'grows' if grows else 'falls'}" for j, grows in rising.items())
    cause = "The data set no limit to it on that side. Fix it, or simplify the model"
    if any(each.discrete for each in study.model.outputs.values()):
        cause = (
            "That is separation, if the outcomes are all alike wherever it matters. Drop the term, merge the groups, "
            "or give it a prior in sde.sample"
        )
    search.unbounded = set(rising)
    search.problem = f"the likelihood has no maximum, but levels off for ever as {ways}. {cause}"


def is_flat_along(search: Search, flat: np.ndarray) -> str:
    """`flat` is by active parameter."""
    return (
        f"the likelihood is flat along {listed(search.names(np.compress(flat, search.active)))}, so the data do not "
        "determine them here. Fix one of them, simplify the model, or try other starting values"
    )


def vanishing(search: Search, study: Study, is_pulled: np.ndarray) -> bool:
    """Whether the likelihood is growing without bound as an SD goes to 0. If so, the search is told why.

    `is_pulled` says which active parameters still gain much from each halving.
    """
    size = np.abs(study.records[study.kind == OBSERVE, VALUE]).mean() or 1
    pulled = roles.all_scales(study.model).intersection(np.compress(is_pulled, search.active).tolist())
    if unbounded := {j for j in pulled if 0 < search.theta[j] < VANISHED * min(search.start[j], size)}:
        cause = why_fitted_exactly(study) or "The model can pass exactly through the observations. Fix that SD"
        search.unbounded = unbounded
        search.problem = (
            f"the likelihood has no maximum, but grows without bound as {listed(search.names(unbounded))} goes to 0. "
            f"{cause}"
        )
    return bool(unbounded)


def why_fitted_exactly(study: Study) -> str | None:
    seen = np.flatnonzero(study.kind == OBSERVE)
    table = pd.DataFrame(study.records[seen][:, [TARGET, VALUE, TIME]], seen, ["output", "value", "time"])
    table["subject"] = study.owners[seen]
    series = table.groupby(["subject", "output"])
    varies = series["value"].transform("nunique") > 1
    if (constant := table.index[~varies & (series["time"].transform("nunique") > 1)]).size * 2 >= len(table):
        return f"{study.where(constant[0])} begins a constant series. Check the data, or fix that SD"
    if (repeated := table.index[table.duplicated()]).size:
        return (
            f"{count_of(len(repeated), 'row')} of the data are entered twice, with the same time and value, first at "
            f"s{study.where(repeated[0])[1:]}. Remove the duplicates"
        )
    if constant.size:
        return f"{study.where(constant[0])} begins a constant series. Check the data, or fix that SD"
    return None
