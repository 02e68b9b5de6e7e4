"""A cut through one subject's integrand, for drawing."""

from typing import Any, NamedTuple

import numpy as np

from ..errors import suggest
from ..likelihood.nesting import Setting
from ..logspace import shares
from ..outer import Sobol
from ..outer.rules import log_normal_density
from .report import Diagnosis

POINTS = 300


class Slice(NamedTuple):
    effect: str
    b: np.ndarray
    integrand: np.ndarray  # by the pilot; like the prior, scaled to a height of 1
    prior: np.ndarray
    nodes: np.ndarray  # the effect's value at each of the rule's nodes
    mode: dict[str, float]


def integrand_slice(diagnosis: Diagnosis, subject: Any, effect: str | None) -> Slice:
    lik, thetas = diagnosis.likelihood, diagnosis.theta.to_numpy()[None]
    nesting, population, index = lik.nesting, lik.model.population, lik.study.index(subject)
    effect = population.effects[0] if effect is None else effect
    if effect not in population.effects:
        raise ValueError(f"{effect!r} has no effect. {suggest(effect, population.effects, 'parameters with effects')}")
    setting, factor = lik.tuned(thetas[0]).plan[index], population.factor(thetas[0])
    row = factor[population.effects.index(effect)]

    [own], [at_modes] = (nesting.place({index: each}, thetas) for each in (setting, Setting(setting.inner, Sobol(64))))
    points = own.outer.points(nesting.dim, nesting.keys(diagnosis.seed, "integrand")[[index]])
    nodes = own.placement.apply(points)[0].reshape(-1, nesting.dim) @ row

    # Move this effect alone, far enough to show the prior, and finely around each mode.
    centres, sd = at_modes.placement.centre[0, 0], float(np.linalg.norm(row))
    direction = np.linalg.pinv(factor)[:, population.effects.index(effect)]
    widths = np.linalg.norm(row @ at_modes.placement.scale[0, 0], axis=1)
    spans = [(0.0, 3.5 * sd), *zip(centres @ row, 5 * widths, strict=True)]
    b = np.unique([np.linspace(middle - reach, middle + reach, POINTS) for middle, reach in spans])
    z = centres[0] + (b - centres[0] @ row)[:, None] * direction
    logs = nesting.smooth(setting.inner.pilot(), own.subjects, thetas)(np.zeros(1, int), z[None])[
        0
    ] + log_normal_density(z)
    heights = shares(logs, axis=0)
    mode = dict(zip(population.effects, (factor @ centres[0]).tolist(), strict=True))
    return Slice(effect, b, heights / (heights.max() or 1), np.exp(-0.5 * (b / (sd or 1)) ** 2), nodes, mode)
