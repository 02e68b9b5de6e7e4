"""A steady state by running its series in from the initial state, where Newton's method does not apply."""

import numpy as np

from sdepf_kernels.layout import INTERVAL, Nodes

from ..codegen import forecast_equations, particle_equations
from ..codegen.symbols import influential_states
from ..errors import NoSteadyState
from ..study import Study
from .paths import follow_paths
from .pieces import MOST_INTERVALS
from .stepping import Stepping
from .typical import recalled

FEWEST_INTERVALS = 4  # of a run-in
# Doubling a run-in squares what is left of its start, so changes this small leave about 1e-8 and 1e-5.
SETTLED, SETTLED_UNDER_NOISE, UNCHANGED = 1e-4, 3e-3, 1e-9


def _by_record(study: Study, intervals: np.ndarray) -> np.ndarray:
    """A subject's series are run for as long as this many of its longest `intervals`."""
    own, run_in = study.records[:, INTERVAL], np.zeros(len(study.gaps), np.int64)
    span = (intervals * np.maximum.reduceat(own, study.first[:-1]))[study.owners]
    run_in[own > 0] = np.minimum(np.ceil(span[own > 0] / own[own > 0]), 2**40)
    return run_in


def long_run_in(study: Study, stepping: Stepping, nodes: Nodes) -> np.ndarray:
    """By record, the dosing intervals after which its subject's typical parameters have forgotten the initial state."""

    def needed(subjects: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        probes = Nodes(subjects, parameters[:, None], np.zeros(len(subjects), np.uint64), parameters)
        return _double_until_settled(study, stepping, probes)

    intervals = np.zeros(len(study.ids))
    by_node = recalled(study, (long_run_in, stepping), nodes.subjects, nodes.typical, needed)
    np.maximum.at(intervals, nodes.subjects, by_node)
    return _by_record(study, intervals)


def _double_until_settled(study: Study, stepping: Stepping, probes: Nodes) -> np.ndarray:
    """Compare the means and SDs of the states that matter, at the observations."""
    model, states = study.model, influential_states(study.model)
    noisy = model.is_stochastic or stepping.scheme.is_exact
    program = stepping.program(study, forecast_equations if noisy else particle_equations)

    def course(which: np.ndarray, intervals: int) -> np.ndarray:
        nodes = Nodes(*(each[which] for each in probes))
        schedule = stepping.schedule(study, program, nodes, _by_record(study, np.full(len(study.ids), intervals)))
        trace = follow_paths(study, program, schedule, nodes, 1, traced=True).trace
        sd = np.sqrt(abs(trace[..., [len(model.states) + i for i in states]])) if noisy else 0
        values = np.zeros((len(which), study.longest(probes.subjects), len(states)), complex)
        values[:, : trace.shape[1]] = np.nan_to_num(trace[..., states], posinf=0, neginf=0) + 1j * np.nan_to_num(sd)
        return values

    needed, active = np.zeros(len(probes.keys)), np.arange(len(probes.keys))
    intervals, last_change = FEWEST_INTERVALS, np.zeros((len(active), len(states)))
    settled = SETTLED_UNDER_NOISE if model.is_stochastic else SETTLED
    before = course(active, intervals)
    while active.size:
        if (intervals := 2 * intervals) > MOST_INTERVALS:
            subject, state = probes.subjects[active[0]], model.states[states[int(last_change[0].argmax())]]
            raise NoSteadyState(
                f"Subject {study.ids[subject]} has a record with SS=1, but the state {state!r} has not settled after "
                f"{MOST_INTERVALS:,} dosing intervals. Check the parameters; if it has no steady state, as a random "
                "walk has none, give the earlier doses with ADDL."
            )
        now = course(active, intervals)
        with np.errstate(all="ignore"):
            change = np.nan_to_num(abs(now - before).max(axis=1) / abs(now).max(axis=1))
        moving = ((change > UNCHANGED) & (change > np.minimum(settled, 0.1 * last_change))).any(axis=1)
        needed[active] = intervals
        active, before, last_change = active[moving], now[moving], change[moving]
    return needed
