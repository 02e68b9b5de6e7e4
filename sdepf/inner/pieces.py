"""A schedule with room for the pieces that some nodes cut: the Python side of `sdepf_kernels.timetable`."""

import numpy as np

from sdepf_kernels.layout import (
    COVARIATES,
    INTERVAL,
    LANES,
    OBSERVE,
    START,
    TARGET,
    TIME,
    VALUE,
    Cuts,
    Nodes,
    Program,
    Schedule,
)
from sdepf_kernels.timetable import INPUTS, MOST_PIECES, count_pieces, timetable

from ..errors import TooLarge
from ..study import MAX_STEPS, Study

MAX_BYTES = 2**31  # of one thread's timetable, of its guide, and of its table of ancestors
MOST_INTERVALS = 2**14  # of a run-in
NO_CUTS = Cuts(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros(0))


def one_interval(study: Study) -> np.ndarray:
    """As a run-in."""
    return 1 * (study.records[:, INTERVAL] > 0)


def check_memory(study: Study, subjects: np.ndarray, what: str, size: np.ndarray, remedy: str) -> None:
    worst = subjects[size[subjects].argmax()]
    if size[worst] > MAX_BYTES:
        raise TooLarge(
            f"Subject {study.ids[worst]} would need {size[worst] / 2**30:.1f} GB for its {what}; the limit is "
            f"{MAX_BYTES / 2**30:g} GB. Use {remedy}."
        )


def schedule_for(
    study: Study, program: Program, nodes: Nodes, steps: np.ndarray, run_in: np.ndarray, cuts: Cuts = NO_CUTS
) -> Schedule:
    """`steps` and `run_in` are by record, as in `Schedule`."""
    records = study.records if program.mixes < 0 else _with_upcoming(study)
    timed = bool(program.own_time or program.switching or cuts.begin.size)
    whole_steps, pieces = np.minimum(steps, MAX_STEPS).astype(np.int64), np.ones(len(steps), np.int64)
    schedule = Schedule(study.first, study.kind, whole_steps, pieces, run_in, study.movers, records, cuts, timed, 1)
    if timed:
        table, (count, sets, width) = timetable(program, schedule, nodes.subjects, 1, 0), nodes.parameters.shape
        every_set = np.repeat(nodes.subjects, sets), nodes.parameters.reshape(count * sets, width)
        has_anchors = program.path_rows > 0  # which a guide finds at the typical parameters
        for subjects, parameters in [every_set, *[(nodes.subjects, nodes.typical)] * has_anchors]:
            count_pieces(program, schedule, np.ascontiguousarray(subjects), np.ascontiguousarray(parameters), table)
    totals = study.per_subject(steps * pieces)[nodes.subjects]
    if (counts := study.per_subject(pieces)).max() >= MOST_PIECES:
        raise TooLarge(
            f"Subject {study.ids[counts.argmax()]} has over {MOST_PIECES:,} doses, switches and cuts between its "
            "records. Check the units of time and that t0 is near the first record, or average so fast an input."
        )
    if totals.max(initial=0) > MAX_STEPS:
        raise TooLarge(
            f"Subject {study.ids[nodes.subjects[totals.argmax()]]} would need {totals.max():.3g} steps; the "
            f"limit is {MAX_STEPS:,}. Choose a longer dt, in the units of the data's time, and check that t0 is near "
            "the first record."
        )
    if program.own_time:
        size = study.per_subject(pieces) * min(len(every_set[0]), LANES) * (INPUTS + 2 * program.inputs + 1) * 8
        check_memory(
            study, nodes.subjects, "doses and switches", size, "SS=1 or a constant input in place of a long series"
        )
    return schedule


def _with_upcoming(study: Study) -> np.ndarray:
    """The records, each followed by the observations at which the gap after it ends: see `symbols.upcoming`."""
    columns = [TIME, VALUE, *range(COVARIATES, study.records.shape[1])]
    upcoming = np.full((len(study.records), len(study.model.outputs), len(columns)), np.nan)
    begins_a_time = (study.gaps > 0) | (study.kind == START)
    first_at_time = np.maximum.accumulate(np.where(begins_a_time, np.arange(len(study.gaps)), 0))
    seen = np.flatnonzero((study.kind == OBSERVE) & (study.gaps[first_at_time] > 0))
    upcoming[first_at_time[seen] - 1, study.records[seen, TARGET].astype(int)] = study.records[seen][:, columns]
    return np.hstack([study.records, upcoming.reshape(len(upcoming), -1)])
