"""The sturdy search: a quadratic is regressed on plain likelihoods, a standard error or two around the best point.

It asks nothing of the pilot, of a guide or of smoothness in the noise, so it works wherever the likelihood itself does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..errors import listed
from ..model import Model
from ..streams import named_keys
from .boundary import does_not_depend, find_inert
from .causes import vanishing
from .chart import WIDEST_LOG, Chart, power_slopes
from .coordinates import Coordinates
from .curvature import Curvature
from .design import Points, evaluated, rings
from .measure import FAR, MC_ERROR_ALLOWED, NEAR
from .objective import Objective
from .search import Precision, Search
from .surface import LEAST_ROUGHNESS, WIDENING, Top, regress, terms_in, top_of

MOST_ROUNDS, SCALING_ROUNDS = 60, 4
SCALING_FALL = 1.5  # what the likelihood should lose to either side of a parameter, once its scale is known
WIDEST = 0.95  # the design's radius in standard errors, over the root of the dimension
CUBIC_SHARE = 1.3  # of a point's noise: what the cubic terms may reach at that radius
NEARBY, FORGOTTEN = 1.5, 2.5  # radii: within which a point counts in full, and beyond which it says nothing
MOST_POINTS = 500  # in a regression beside its coefficients
SE_ERROR_WANTED = 0.1  # relative
NEAR_EDGE = 2.5  # the factor on the errors allowed there, where an error in a variance is a far smaller one in an SD
# For each parameter, in likelihoods with a standard error of 0.1: past the first, standard errors may be rougher.
PATIENCE, GIVING_UP = 2, 100
WIDEST_STEP = 1.0  # on a log scale


@dataclass
class Fallback:
    search: Search
    model: Model
    objective_at: Callable[[np.ndarray, str], Objective]  # with settings chosen for this θ, and a purpose
    on_step: Callable[[float, float], None]
    seed: int
    #: A square root of the covariance of the free parameters' powers: see `Chart`. Empty until it is guessed.
    root: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    points: Points = field(init=False)
    _objective: Objective = field(init=False)
    _plan: int = 0
    _placed_at: np.ndarray = field(init=False)  # the θ at which the nodes were last adapted
    _best: tuple[np.ndarray, float, float] | None = None  # the last centre, its value and the error of that
    _roughness: float = LEAST_ROUGHNESS
    _variance: float = math.inf  # of the latest points

    def __post_init__(self) -> None:
        self.points = Points.none(len(self.search.theta))

    def run(self, care: float = 1) -> None:
        """With `care`, the errors allowed are so many times smaller."""
        search, free = self.search, list(self.search.free)
        search.precision = search.problem = None
        planned_at, reach, more, best = self._choose_settings(), 3.0, 0.0, self._best
        if not len(self.points.values):
            self._find_scales()
        for _ in range(MOST_ROUNDS):
            chart, centre, metric = self._frame()
            if not (abs(chart.u(planned_at) - centre) < FAR * np.linalg.norm(metric, axis=1)).all():
                planned_at = self._choose_settings()
            if self._objective.meter.is_spent:
                search.problem = self._objective.meter.problem
                return
            value, error = self._sample(chart, centre, metric, more)
            if best and not value > best[1] - 1 - 3 * math.hypot(best[2], min(error, 2 * best[2])):
                search.move(best[0])  # the step has overshot
                self.root, reach, best = self.root / 1.5, max(reach / 3, 0.5), None
                continue
            if value == -math.inf:
                search.problem = "the likelihood is zero at the point reached"
                return
            best = self._best = search.theta, value, error

            top = self._climb(chart, centre, metric, reach)
            step = chart.u(search.theta) - centre
            length, moved = float(np.linalg.norm(np.linalg.solve(top.root, step))), abs(step / top.se).max()
            reach = 2 * reach if length > 0.7 * reach else max(reach / 2, 2)
            self.on_step(top.value, length)
            is_pulled = np.isinf(chart.bounds[0]) & (step < -top.se)
            if vanishing(search, self._objective.estimator.study, is_pulled[np.isin(free, search.active)]):
                return
            likelihoods = (0.01 / self.points.variances).sum() / max(len(free), 3)
            allowed = np.where((abs(chart.u(search.theta) - chart.bounds) < top.se).any(axis=0), NEAR_EDGE, 1)
            allowed = allowed * (self._objective.thrift if likelihoods < GIVING_UP else 1) / care
            se_error = top.se_error / np.clip(math.sqrt(likelihoods / PATIENCE), 1, 2)
            mc_error = top.mc_se / top.se / self._objective.haste
            errors = np.maximum(mc_error / MC_ERROR_ALLOWED, se_error / SE_ERROR_WANTED) / allowed
            if errors.max() <= 1 and moved < NEAR:
                self._finish(chart, top)
                return
            if likelihoods > 2 * GIVING_UP * care**2 and self._variance > 1e-3:
                break
            more = (
                float(np.clip(errors.max() ** 2 - 1, 0.2, 0.6))
                if moved < 2 * NEAR + 2 * (top.mc_se / top.se).max()
                else 0
            )
        unsure = search.names(np.array(free)[errors >= min(errors.max(), 1)] if best else free)
        search.problem = (
            f"{listed(unsure)} had not settled after {len(self.points.values)} likelihoods, so the data may not "
            "determine them. Fix one of them, simplify the model, or try other starting values"
        )

    def take_up(self, known: Curvature) -> None:
        """Begin with what is `known`, and a guess for the rest."""
        search, free = self.search, list(self.search.free)
        like = np.where(np.isin(np.arange(len(search.theta)), list(search.pinned)), search.start, search.theta)
        coordinates = Coordinates(search.population, search.free)
        root = known.metric(coordinates, like)
        guessed = np.where(np.isin(free, known.positions), 1, np.where(like == search.theta, 2, 5)[free])
        narrowed = np.where(coordinates.bounded, np.minimum(guessed, 1 / np.linalg.norm(root, axis=1)), guessed)
        self.root = (narrowed * coordinates.slopes(like) * power_slopes(self.model, like, free))[:, None] * root

    def _choose_settings(self) -> np.ndarray:
        self._plan, self._placed_at = len(self.points.values), self.search.theta
        self._objective = self.objective_at(self.search.theta, f"surface {self._plan}")
        return self.search.theta

    def _frame(self) -> tuple[Chart, np.ndarray, np.ndarray]:
        """A chart, the best point on it, and a square root of the covariance there."""
        theta = self.search.theta
        chart = Chart.around(self.model, theta, list(self.search.free), np.linalg.norm(self.root, axis=1))
        return chart, chart.u(theta), self.root / chart.slopes(theta)[:, None]

    def _find_scales(self) -> None:
        """Widen or narrow each axis until the likelihood bends along it. A rough pilot's can be far too narrow."""
        if not self.root.size:
            self.take_up(Curvature())
        unknown = np.arange(len(self.root))
        for _ in range(SCALING_ROUNDS):
            chart, centre, metric = self._frame()
            shifts = metric.T[unknown] * math.sqrt(2 * SCALING_FALL)
            wanted = centre + np.vstack([np.zeros((2, len(centre))), shifts, -shifts])
            found = evaluated(self._objective, chart.thetas(wanted), plan=self._plan)
            self.points = self.points.joined(found)
            with np.errstate(invalid="ignore"):
                falls = np.nan_to_num(found.values[:2].mean() - found.values[2:], nan=np.inf).reshape(2, -1)
            kept = np.linalg.norm(np.linalg.solve(metric, (wanted.clip(*chart.bounds) - centre).T), axis=0)[2:]
            is_cut_short = kept.reshape(2, -1).min(axis=0) < 0.7 * math.sqrt(2 * SCALING_FALL)
            fall = np.where(is_cut_short, abs(falls).max(axis=0) / 2, abs(falls.clip(-1e9, 1e9).mean(axis=0)))
            factors = np.sqrt(SCALING_FALL / np.maximum(fall, SCALING_FALL / WIDENING**2)).clip(1 / 10)
            is_off = (factors > 1.5) | (factors < 0.6)
            self.root[:, unknown[is_off]] *= factors[is_off]
            if not (unknown := unknown[(factors > 1.8) | (factors < 0.4)]).size:
                return

    def _radius(self) -> float:
        """Wide for the sake of the noise, but not so wide that the cubic terms swamp it."""
        by_cubic = (6 * CUBIC_SHARE * math.sqrt(self._variance) / self._roughness) ** (1 / 3)
        return min(WIDEST * math.sqrt(max(len(self.root), 3)), max(by_cubic, 0.3))

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(named_keys(self.seed, "design", [len(self.points.values)]))

    def _sample(self, chart: Chart, centre: np.ndarray, metric: np.ndarray, more: float) -> tuple[float, float]:
        """Add a round of points, with `more` times the weight of those nearby. Returns the central value and error."""
        dim, radius = len(centre), self._radius()
        nearby = self.points.around(chart, centre, metric)[1] < NEARBY * radius
        count = max(4 * dim, min(more * nearby.sum(), MOST_POINTS / 5), (terms_in(dim) - nearby.sum()) / 2)
        shifts, central = radius * rings(dim, count, self._rng()), max(round(count / 20), 1)
        if not np.linalg.norm(np.linalg.solve(metric, chart.u(self._placed_at) - centre)) < radius:
            self._placed_at = self.search.theta
        thetas = np.vstack([self._placed_at, *[self.search.theta] * central, *chart.thetas(centre + shifts @ metric.T)])
        weights = 1 / self.points.variances[nearby]
        displaced = weights[-MOST_POINTS:][: len(thetas)].sum() * (more > 0 and len(weights) > MOST_POINTS)
        weight = more * weights.sum() + displaced  # the newest push the oldest out of the regression
        found = evaluated(self._objective, thetas, len(thetas) / weight if weight else math.inf, self._plan)
        self.points, self._variance = self.points.joined(found), float(np.median(found.variances))
        return found.values[1 : 1 + central].mean(), math.sqrt(found.variances[1 : 1 + central].mean() / central)

    def _climb(self, chart: Chart, centre: np.ndarray, metric: np.ndarray, reach: float) -> Top:
        """Move toward the top of the surface. While that is among the points, it is regressed again from there."""
        search, free, (least, most) = self.search, np.array(self.search.free), chart.bounds
        u, is_log, radius = centre, np.isfinite(chart.ends).any(axis=0), self._radius()
        # While it is cheap, doubt the quadratic more: that draws the design in, and toward the very top.
        least_roughness = max(self._roughness / 4, LEAST_ROUGHNESS / self._objective.thrift**2)
        # A curvature changes by about its own size as a parameter does, so a weak one makes for a rough surface.
        relative = np.linalg.norm(metric, axis=1)[is_log & np.isinf(least) & np.isinf(most)]
        least_roughness = max(least_roughness, min(1.5 * relative.max(initial=0), WIDEST_LOG))
        for _ in range(3):
            x, distances = self.points.around(chart, u, metric)
            # Later points are the more precise. To prefer the nearest would leave ever less to lean on.
            order = np.lexsort((-np.arange(len(x)), np.maximum(distances, NEARBY * radius)))
            kept = order[: MOST_POINTS + terms_in(len(u))]
            kept = kept[distances[kept] < FORGOTTEN * radius]
            surface = regress(x[kept], self.points.values[kept], self.points.noise(kept), least_roughness, self._rng())
            top = top_of(surface, metric, (u >= most) * 1.0 - (u <= least), np.isin(free, list(search.idle)))
            step = top.step * top.trust
            step = step * min(
                1,
                (reach if top.trust > 0.5 else radius / 3) / (math.hypot(*np.linalg.solve(metric, step)) + 1e-300),
            )
            step = step * min(1, WIDEST_STEP / abs(step[is_log]).max(initial=1e-300))
            u, self._roughness = np.clip(u + step, least, most), surface.roughness
            if np.linalg.norm(np.linalg.solve(metric, u - centre)) > radius / 2 or abs(step / top.se).max() < 0.1:
                break
        before, search.pinned = search.pinned, set(free[(u <= least) | (u >= most)].tolist())
        search.move(chart.thetas(u))
        self.root = chart.slopes(search.theta)[:, None] * top.root
        if search.pinned != before:
            search.inert = set()
        if top.is_unbent.any() and not search.inert:
            find_inert(search, self._objective, free[top.is_unbent].tolist())
        return top

    def _finish(self, chart: Chart, top: Top) -> None:
        search, free = self.search, list(self.search.free)
        active = np.isin(free, search.active)
        slopes = chart.slopes(search.theta)[active] / power_slopes(self.model, search.theta, free)[active]
        root, noise = (slopes[:, None] * each[active] for each in (top.root, top.step_noise))
        search.precision = Precision(root, noise, top.se_error[active], np.zeros(active.sum(), bool))
        if search.inert and search.pinned <= search.inert:
            search.problem = does_not_depend(search)
