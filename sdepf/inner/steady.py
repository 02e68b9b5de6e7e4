"""Starting each period at its steady state, which nodes carry as further parameters."""

from typing import NamedTuple

import numpy as np

from sdepf_kernels.layout import INTERVAL, VALUE, Nodes

from ..codegen.starts import settling
from ..model.walks import labels
from ..study import Study
from .paths import anchor_runs
from .settling import Solver
from .stepping import Stepping
from .typical import recalled


class Started(NamedTuple):
    nodes: Nodes  # with their steady states among their parameters
    steady_states: int  # the most that a subject has
    run_in: np.ndarray  # by record


def series(study: Study, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of one of these rows and a steady-state dose of its subject, in order of the dose."""
    doses = np.flatnonzero(study.records[:, INTERVAL] > 0)
    begin, end = (np.searchsorted(study.owners[doses], subjects, side) for side in ("left", "right"))
    rows = np.repeat(np.arange(len(subjects)), end - begin)
    own = doses[begin[rows] + np.arange(len(rows)) - np.searchsorted(rows, rows)]
    order = np.argsort(own, kind="stable")
    return rows[order], own[order]


def period_of(study: Study, doses: np.ndarray) -> np.ndarray:
    """Which of its subject's steady states each one is."""
    return study.records[doses - 1, VALUE].astype(int) - 1


def _periods(study: Study) -> int:
    return int(period_of(study, np.flatnonzero(study.records[:, INTERVAL])).max()) + 1


def _extended(
    study: Study, parameters: np.ndarray, rows: np.ndarray, doses: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    further = np.zeros((len(parameters), _periods(study), starts.shape[1]))
    further[rows, period_of(study, doses)] = starts
    return np.hstack([parameters, further.reshape(len(parameters), -1)])


def started(study: Study, stepping: Stepping, nodes: Nodes, coarsening: int, threads: int) -> Started | None:
    """None if the intervals are not all alike, or a subject's typical parameters do not forget where they began."""
    model, solver = study.model, Solver(study, stepping, coarsening, threads)
    count, sets, width = nodes.parameters.shape
    anchors = anchor_runs(nodes)
    firsts = np.flatnonzero(np.diff(anchors, prepend=-1))
    rows, doses = series(study, nodes.subjects[firsts])
    if labels(model.dynamics, "time") or not (doses.size and settling(model).states):
        return None
    typical = recalled(study, (started, stepping, coarsening), doses, nodes.typical[firsts][rows], solver.survey)
    if not typical["is_sound"].all():
        return None
    run_in, misled = np.zeros(len(study.gaps), np.int64), doses[typical["misleads"]]
    np.maximum.at(run_in, doses, typical["run_in"])
    at_typical = _extended(study, nodes.typical[firsts], rows, doses, typical["start"])[anchors]

    parameters = nodes.parameters.reshape(count * sets, width)
    rows, doses = series(study, np.repeat(nodes.subjects, sets))
    found = solver.solve_all(doses, parameters[rows], np.isin(doses, misled))
    at_nodes = _extended(study, parameters, rows, doses, solver.starts(found)).reshape(count, sets, -1)
    return Started(nodes._replace(parameters=at_nodes, typical=at_typical), _periods(study), run_in)
