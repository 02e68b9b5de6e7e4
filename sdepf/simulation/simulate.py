"""Effects, paths and observations, drawn for the design of a data set."""

import numpy as np
import pandas as pd

from sdepf_kernels import layout

from ..codegen.schemes import EULER
from ..data import Data
from ..errors import whole_number
from ..inner.stepping import check_stepping
from ..inner.workers import thread_count
from ..model import Model
from ..model.space import Values
from ..streams import settle_seed
from ..study import Study
from .draws import Simulation

MAX_ROWS = 10**8


def simulate(
    model: Model,
    data: Data,
    theta: Values = None,
    replicates: int = 1,
    dt: float | None = None,
    seed: int | None = None,
    *,
    scheme: str | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Draw effects, paths and observations for the subjects, times, doses and covariates of a data set.

    Parameters
    ----------
    data
        The design. In a table with no DV at all, every row that would hold one is an observation.
    theta
        A `Fit`, or values by name that override the model's starting values.
    replicates
        Copies of the whole study.
    dt
        The longest step. With None, gaps are cut as for a likelihood. Steps are then halved until the states are
        accurate to 1e-5 of their size or, if they have noise, until their means and SDs change by under 1e-3.
    scheme
        As for `Bootstrap`, and like it ``"euler"`` if `dt` is given; otherwise as for a likelihood.

    Returns
    -------
    pandas.DataFrame
        A row for each replicate and observation, in file order: ``replicate``, ``ID``, ``TIME``, ``DV`` and the
        states. Each drawn `Event` is a further row with ``DV`` 1, and rows after one that does not repeat are left
        out. The seed is in ``.attrs["seed"]``.

    Examples
    --------
    >>> sde.simulate(model, data, fit, replicates=10, seed=1).groupby("TIME")["DV"].median()
    """
    study = Study(model, data, scored=False)
    values, seed, model = study.theta(theta), settle_seed(seed), study.model
    check_stepping(dt, scheme or EULER.name, 1)
    replicates = whole_number("replicates", replicates, max(MAX_ROWS // int((study.kind == layout.OBSERVE).sum()), 1))
    if clash := {"replicate", "ID", "TIME", "DVID", "DV"} & set(model.states):
        raise ValueError(f"The state {clash.pop()!r} has the name of a column of the result. Rename the state.")

    drawn = Simulation(study, values, seed, thread_count(threads), dt, scheme).draw(range(replicates))
    in_file = study.file_order(study.observations)
    replicate, row = np.nonzero(drawn.is_reached[in_file].T)
    own, events = study.observations[in_file[row]], drawn.events
    record, time = np.append(own, events.record), np.append(study.records[own, layout.TIME], events.time)
    states = np.vstack([drawn.states[in_file[row], replicate], events.states])
    frame = pd.DataFrame(
        {
            "replicate": np.append(replicate, events.replicate),
            "ID": pd.Index(study.ids)[study.owners[record]],
            "TIME": time,
            **({} if None in model.outputs else {"DVID": study.output_labels(record)}),
            "DV": np.append(drawn.dv[in_file[row], replicate], np.ones(len(events.time))),
            **dict(zip(model.states, states.T, strict=True)),
        }
    )
    if len(events.time):
        frame = frame.iloc[np.lexsort((time, study.source[record], frame["replicate"]))].reset_index(drop=True)
    frame.attrs["seed"] = seed
    return frame
