"""Independent paths of a program: the Python side of `sdepf_kernels.paths`."""

import numpy as np

from sdepf_kernels.layout import Program, Schedule
from sdepf_kernels.paths import PathOutput, run_paths
from sdepf_kernels.tiles import workspace

from ..study import Study
from .protocol import Nodes, Runs
from .workers import run_blocks

RECORD_WORK = 4  # a record costs about as much as this many steps


def path_output(program: Program, rows: int, traced_positions: int = 0) -> PathOutput:
    trace = np.full((rows, traced_positions, program.states + 1), np.nan)
    return PathOutput(np.zeros(rows), np.zeros(rows, np.int64), trace)


def follow_paths(
    study: Study, program: Program, schedule: Schedule, nodes: Nodes, threads: int, traced: bool = False
) -> PathOutput:
    """One path for each variant of each node, in that order."""
    variants = nodes.parameters.shape[1]
    out = path_output(program, len(nodes.keys) * variants, study.longest(nodes.subjects) if traced else 0)
    own_noise = np.zeros((0, 0, 1), np.uint32)

    def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
        share = PathOutput(*(each[part.start * variants : part.stop * variants] for each in out))
        run_paths(program, schedule, blocks, *(each[part] for each in nodes), own_noise, workspace(program, 1), share, stop)

    work = study.per_subject(schedule.steps + RECORD_WORK)[nodes.subjects] * variants
    run_blocks(task, nodes.subjects, variants, work, threads)
    return out


def as_runs(study: Study, schedule: Schedule, nodes: Nodes, out: PathOutput) -> Runs:
    """The result of a method that needs only one path for each variant."""
    log_lik = out.log_density.reshape(nodes.parameters.shape[:2])
    lost, variants = np.isnan(log_lik), log_lik.shape[1]
    cost = study.per_subject(schedule.steps)[nodes.subjects] * variants
    return Runs(np.where(lost, -np.inf, log_lik), lost[:, 0].astype(int), out.failed_at[::variants], cost)
