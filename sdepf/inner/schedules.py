"""What a kernel is given: a program, the steps that it takes for some nodes, and those nodes."""

from typing import NamedTuple

import numpy as np

from sdepf_kernels.layout import Nodes, Program, Schedule

from ..study import Study
from .method import Runs
from .paths import follow_paths
from .run_in import long_run_in
from .steady import Started, started
from .stepping import Stepping, Writer


class Course(NamedTuple):
    study: Study
    program: Program
    schedule: Schedule
    nodes: Nodes


def course_for(
    study: Study, write: Writer, stepping: Stepping, nodes: Nodes, threads: int, coarsening: int = 1
) -> Course:
    start = Started(nodes, 0, np.zeros(len(study.gaps), np.int64))
    if study.has_steady_states:
        start = started(study, stepping, nodes, coarsening, threads) or Started(
            nodes, 0, long_run_in(study, stepping, nodes)
        )
    program = stepping.program(study, write, start.steady_states)
    return Course(study, program, stepping.schedule(study, program, start.nodes, start.run_in, coarsening), start.nodes)


def trace_paths(study: Study, write: Writer, stepping: Stepping, nodes: Nodes, threads: int) -> np.ndarray:
    """(path, position, state): one unguided path for each set of parameters of each node."""
    return follow_paths(*course_for(study, write, stepping, nodes, threads), threads, traced=True).trace


def run_without_noise(
    study: Study, write: Writer, stepping: Stepping, nodes: Nodes, threads: int, coarsenings: tuple[int, ...]
) -> Runs:
    """The likelihood by equations that need only one path."""
    courses = [course_for(study, write, stepping, nodes, threads, each) for each in coarsenings]
    outs = [follow_paths(*course, threads) for course in courses]
    log_lik = np.hstack([out.log_density.reshape(len(nodes.keys), -1) for out in outs])
    lost, sets = np.isnan(log_lik), nodes.parameters.shape[1]
    cost = study.per_subject(np.sum([course.schedule.all_steps for course in courses], axis=0))[nodes.subjects] * sets
    log_lik = np.where(lost, -np.inf, log_lik)
    return Runs(log_lik, lost[:, 0].astype(int), outs[0].failed_at[::sets], cost, np.zeros(len(cost)))
