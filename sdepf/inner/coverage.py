"""How much of the likelihood lies on paths that a guide would hardly ever draw.

The guide's own runs cannot show that. A defended filter also draws paths that owe nothing to it, so its paths are a
fair sample of those that fit the data. Each is given the weight that the guide alone would have given it: a path
that would weigh r times the average turns up once in r of the guide's own draws, or less often.
"""

from typing import NamedTuple

import numpy as np

from sdepf_kernels.layout import OBSERVE

from ..codegen.defensive import GUIDED_CHOICES, Reports
from ..study import Study
from .method import InnerMethod, Nodes

GUIDED_PARTICLES = 8  # for the guide's average weights, which hardly vary if it is sound
PARTICLES_PER_PATH = 4
RESAMPLED_AWAY = 0.25  # a log-weight per observation: so slow a drift is what resampling takes care of


class Coverage(NamedTuple):
    """By node."""

    log_lik: np.ndarray  # by the defended filter
    log_rarity: np.ndarray  # (node, path): log r, over the stretch of observations where it is largest
    explorers: np.ndarray  # distinct paths that reached an observation without the guide, on average
    cost: np.ndarray


def measure_coverage(guided: InnerMethod, study: Study, nodes: Nodes, threads: int) -> Coverage:
    """With the particles of `guided`, defended."""
    alone, course = guided.using(defended=False).recorded(study, nodes, GUIDED_PARTICLES, threads)
    paths = max(guided.size // PARTICLES_PER_PATH, 1)
    runs, drawn = guided.using(defended=True).draw_paths(study, nodes, guided.size, threads, paths)
    states = len(study.model.states)
    reports = Reports(*np.moveaxis(drawn[..., states : states + len(Reports._fields)], -1, 0))

    records = study.first[nodes.subjects, None] + np.arange(drawn.shape[2])
    own = records < study.first[nodes.subjects + 1, None]
    records = np.where(own, records, 0)
    observed = own & (study.kind[records] == OBSERVE)
    with np.errstate(invalid="ignore"):
        # A twist is taken off again at the next observation, so up to here only the last one counts.
        gained = np.where(observed[:, None], reports.weight - course.progress[:, None, :, 0] - RESAMPLED_AWAY, 0)
        so_far = np.cumsum(gained, axis=2) + np.where(observed[:, None], reports.twist, np.nan)
        before = np.fmin.accumulate(np.fmin(so_far, 0), axis=2)
        log_rarity = np.fmax.reduce(so_far - before, axis=2, initial=0)
    log_rarity[alone.log_lik[:, 0] == -np.inf] = np.inf
    log_rarity[runs.log_lik[:, 0] == -np.inf] = 0

    moved = observed & ((study.gaps[records] > 0) | (not study.takes_steps))
    unguided = np.sort(np.where(reports.choice >= GUIDED_CHOICES, drawn[..., :states].sum(axis=-1), np.nan), axis=1)
    distinct = np.isfinite(unguided[:, 0]) + (unguided[:, 1:] > unguided[:, :-1]).sum(axis=1)
    explorers = (distinct * moved).sum(axis=1) / np.maximum(moved.sum(axis=1), 1)
    return Coverage(runs.log_lik[:, 0], log_rarity, explorers, runs.cost + alone.cost)
