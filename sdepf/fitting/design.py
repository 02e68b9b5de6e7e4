"""Where the sturdy search takes its stars, and which of them its surface rests on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from ..streams import named_keys
from .chart import Chart
from .objective import Objective
from .stars import Stars, evaluated, turned
from .surface import LEAST_ROUGHNESS, Errors, Surface, regress, terms_in, unskewed

# In standard errors: the radius, whose most is also times the root of the dimension; and the least window.
NARROWEST, WIDEST, LEAST_WINDOW = 0.15, 0.95, 0.6
CUBIC_SHARE = 1.3  # of the noise in a bend: what the cubic terms may reach at that radius
NEARBY, FORGOTTEN = 1.5, 2.5  # windows: within which a point counts in full, and beyond which it says nothing
MOST_POINTS = 500  # in a regression beside its coefficients


@dataclass
class Design:
    """A `metric` is a square root of the covariance on a `chart`."""

    stars: Stars
    seed: int
    roughness: float = LEAST_ROUGHNESS  # of the last surface that was climbed
    bend_variance: float = math.inf  # in the latest round
    care: float = 1  # over 1 after a failed check: errors are to be so many times smaller, and stars narrower

    @property
    def radius(self) -> float:
        """Wide for the sake of the noise, but not so wide that the cubic terms swamp it."""
        by_cubic = (6 * CUBIC_SHARE * math.sqrt(self.bend_variance) / self.roughness) ** (1 / 3)
        return max(min(WIDEST * math.sqrt(max(self.stars.dim, 3)), by_cubic) / self.care, NARROWEST)

    @property
    def window(self) -> float:
        """Narrow stars are gathered from further off than their radius, since noise moves the centre by more."""
        return max(self.radius, LEAST_WINDOW)

    @property
    def work(self) -> float:
        """So far, for each parameter: in likelihoods with a standard error of 0.1."""
        stars = self.stars
        variance = np.median(stars.variances * np.maximum(stars.efforts, 1))
        return float(0.01 / variance * stars.efforts.sum() * (2 * stars.dim + 1) / max(stars.dim, 3))

    @property
    def unit_variances(self) -> np.ndarray | None:
        """By the latest stars, of which each counts alike whatever its radius."""
        latest = self.stars.unit_variances[-self._most_stars :]
        return (latest / (latest.sum(axis=1, keepdims=True) + 1e-300)).mean(axis=0) if len(latest) else None

    @property
    def _most_stars(self) -> int:
        dim = self.stars.dim
        return max((MOST_POINTS + terms_in(dim)) // (2 * dim + 1), dim // 2 + 4)

    def forget(self) -> None:
        self.stars = self.stars.take(np.arange(0))

    def add_round(self, objective: Objective, chart: Chart, metric: np.ndarray, more: float) -> tuple[float, float]:
        """With `more` times the effort of the stars nearby. Returns the value at the chart's θ, and its error."""
        dim, most, centre = self.stars.dim, self._most_stars, chart.u(chart.theta)
        nearby = np.median(self.stars.around(chart, centre, metric)[1], axis=1) < NEARBY * self.window
        efforts = self.stars.efforts[nearby][-most:]
        for_curvature = (dim + 1) / 2 - len(efforts) / 2  # each star shows `dim` of its entries
        count = math.ceil(max(2, min(more * len(efforts), most / 4), for_curvature))
        displaced = efforts[: max(len(efforts) + count - most, 0)].sum()  # the newest push the oldest out
        effort = round((more * efforts.sum() + displaced) / count) if more else 1
        effort = max(effort, round(self.care**4))  # a star's own bias falls with its effort, and not with their number

        rng = np.random.default_rng(named_keys(self.seed, "design", [len(self.stars.values)]))
        thetas = chart.thetas(centre + self.radius * turned(dim, count, rng) @ metric.T)
        thetas[:, 0], objective.unit_variances = chart.theta, self.unit_variances
        self.stars = self.stars.joined(*(evaluated(objective, each, effort) for each in thetas))
        found = self.stars.take(np.arange(-count, 0))
        self.bend_variance = float(found.bend_variances.mean())
        return found.values[:, 0].mean(), math.sqrt(found.variances.mean() / count)

    def surface(
        self, chart: Chart, u: np.ndarray, metric: np.ndarray, least_roughness: float, checked: Sequence[Stars] = ()
    ) -> Surface:
        """`checked` are a check's own stars, the first of which lies along the profiles."""
        # Later stars are the more precise. To prefer the nearest would leave ever less to lean on.
        beyond = np.maximum(np.median(self.stars.around(chart, u, metric)[1], axis=1), NEARBY * self.window)
        own = self.stars.take(np.lexsort((-np.arange(len(beyond)), beyond))[: self._most_stars])
        parts = []
        for stars in (own, *checked):
            x, distances = stars.around(chart, u, metric)
            near = distances < FORGOTTEN * self.window
            parts.append((x[near], stars.values[near], *stars.errors(near)))
        places, values, *errors = zip(*parts, strict=True)
        covariances = Errors(*(block_diag(*each) for each in errors))
        x = unskewed(np.vstack(places), checked[0].lean(chart, metric)) if checked else places[0]
        return regress(x, np.concatenate(values), covariances, least_roughness)
