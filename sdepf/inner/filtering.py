"""Running particle filters and replaying their paths: the Python side of `sdepf_kernels.filters`."""

import numpy as np

from sdepf_kernels.filters import FilterOutput, FilterSettings, filter_memory, run_filters, tiles_needed
from sdepf_kernels.layout import GUIDE_LANES, LANES, OBSERVE, Nodes, Program, Schedule
from sdepf_kernels.paths import run_paths
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..codegen.equations import by_output
from ..codegen.symbols import symbols
from ..logspace import log_mean
from ..model.walks import evaluate
from ..study import Study
from .method import QUANTILES, FilterCourse, Runs
from .paths import anchor_runs, guide_slots, path_output, share_of
from .pieces import check_memory
from .workers import BLOCK_LANES, RECORD_WORK, run_blocks

PARTICLES_PER_PATH = 16  # a filter's paths share ancestors, so replaying them all would add little
CLOUD_BUDGET = 2**23  # numbers kept for the filtered quantiles
GUIDE_PASSES = 2  # the scout and the backward pass each count as a particle
GUIDED_WORK = 3  # a guided step costs about as much as this many plain ones


def filter_nodes(
    study: Study,
    program: Program,
    schedule: Schedule,
    nodes: Nodes,
    settings: FilterSettings,
    threads: int,
    watched: bool = False,
    drawn: np.ndarray | None = None,
) -> tuple[Runs, FilterOutput]:
    """Filter each node's first set of parameters, and weigh the other sets by replaying its paths.

    With w the weight that a whole path earns when its noise is held fixed, ``L' = L E[w' / w]``, the
    mean being over the filter's weighted paths. `drawn` (node, path, position, state) gets some of them.
    """
    count, sets, width = nodes.parameters.shape
    positions = study.longest(nodes.subjects)
    particles = settings.particles
    guided = program.guide_rows > 0
    if sets > 1 and guided and particles * settings.resample_below <= 1:
        # It never resamples, so running it again replays every path, and keeps the opposite ones together.
        subjects, keys, typical = (each.repeat(sets, axis=0) for each in (nodes.subjects, nodes.keys, nodes.typical))
        every_set = Nodes(subjects, nodes.parameters.reshape(count * sets, 1, width), keys, typical)
        runs, out = filter_nodes(study, program, schedule, every_set, settings, threads)
        first = Runs(*(each[::sets] for each in runs))
        return first._replace(log_lik=runs.log_lik.reshape(count, sets), cost=first.cost * sets), out
    paths = -(-particles // PARTICLES_PER_PATH) if sets > 1 else 0 if drawn is None else drawn.shape[1]
    slots = guide_slots(study, program, schedule, nodes)
    check_memory(
        study, nodes.subjects, "ancestors", np.diff(study.first) * particles * 4 * bool(paths), "fewer particles"
    )

    seen, states = positions if watched else 0, len(study.model.states)
    draws = min(particles, max(CLOUD_BUDGET // (count * positions * max(states, 1)), 1))
    out = FilterOutput(
        np.zeros(count),
        np.zeros(count, np.int64),
        np.zeros(count, np.int64),
        np.zeros((count, seen, 2)),
        np.zeros((count, seen, states, draws)),
        np.zeros((count, 0)),
    )
    log_ratio, traced = np.zeros((count, sets)), 0 if drawn is None else positions

    def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
        own, filters = share_of(nodes, part), int(np.diff(blocks).max(initial=1))
        tiles = tiles_needed(program, filters, particles)
        times = timetable(program, schedule, own.subjects, LANES, tiles)
        work = workspace(program, tiles, slots[own.subjects].max(initial=0), times, stop)
        memory = filter_memory(filters, settings, positions if paths else 1)
        lineage = np.zeros((len(own.keys), positions, paths), np.uint32)
        share = FilterOutput(*(each[part] for each in out))._replace(lineage=lineage)
        run_filters(program, schedule, blocks, own, settings, work, memory, share)
        if paths:
            replay = path_output(program, len(own.keys) * sets * paths, traced)
            run_paths(program, schedule, blocks, own, lineage, work, replay)
            if drawn is not None:
                drawn[part] = replay.trace[..., :-1].reshape(drawn[part].shape)
                return
            along = replay.log_density.reshape(-1, sets, paths)
            with np.errstate(invalid="ignore"):
                change = along - along[:, :1]
            log_ratio[part] = log_mean(np.where(np.isfinite(change), change, -np.inf), axis=2)

    replayed = schedule.all_steps * sets * paths * (1 + GUIDE_PASSES * guided)
    cost = study.per_subject(schedule.all_steps * (particles + GUIDE_PASSES * guided) + replayed)[nodes.subjects]
    work = (cost + positions * RECORD_WORK * (particles + sets * paths)) * (GUIDED_WORK if guided else 1)
    per_block = min(8 * BLOCK_LANES // particles, GUIDE_LANES) if guided else BLOCK_LANES // particles
    per_block = min(per_block, LANES) if program.own_time else per_block  # the rows of a timetable
    run_blocks(task, anchor_runs(nodes) if guided else nodes.subjects, max(per_block, 1), work, threads)
    return Runs(out.log_lik[:, None] + log_ratio, out.lost, out.failed_at, cost, np.zeros(count)), out


def pooled_course(study: Study, nodes: Nodes, runs: Runs, out: FilterOutput) -> FilterCourse:
    """The course of replicate filters over time, each counting by its likelihood so far."""
    replicates, positions, states, draws = out.cloud.shape
    so_far = np.cumsum(out.progress[..., 0], axis=1)
    so_far[(runs.log_lik == -np.inf) & (np.arange(positions) >= runs.failed_at[:, None])] = -np.inf
    pooled = log_mean(so_far, axis=0)
    records = study.first[nodes.subjects[0]] + np.arange(positions)
    values = study.symbols(nodes.typical[0], records[:, None]) | dict(
        zip(symbols("state", states), np.moveaxis(out.cloud, 2, 0), strict=True)
    )
    location = np.broadcast_to(
        evaluate(by_output(study.model, lambda each: each.location), values), (replicates, positions, draws)
    )
    clouds = np.nan_to_num(np.concatenate([out.cloud, location[:, :, None]], axis=2))
    mean, quantiles = (
        np.full((positions, states + 1), np.nan),
        np.full((len(QUANTILES), positions, states + 1), np.nan),
    )
    for position in np.flatnonzero((pooled > -np.inf) & (study.kind[records] == OBSERVE)):
        weights = np.repeat(np.exp(so_far[:, position] - pooled[position]), draws) / (replicates * draws)
        cloud = clouds[:, position].transpose(1, 0, 2).reshape(states + 1, replicates * draws)
        mean[position] = cloud @ weights
        quantiles[:, position] = np.quantile(cloud.T, QUANTILES, 0, weights=weights, method="inverted_cdf")
    with np.errstate(invalid="ignore"):
        return FilterCourse(runs, np.diff(pooled, prepend=0), out.progress[..., 1].mean(axis=0), mean, quantiles)
