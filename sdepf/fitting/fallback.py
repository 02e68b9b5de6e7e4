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
from .boundary import come_in, does_not_depend, find_inert
from .causes import vanishing
from .chart import NEARLY_LINEAR, WIDEST_LOG, Chart, power_slopes
from .coordinates import Coordinates
from .design import Stars, evaluated, rays, turned
from .measure import FAR, MC_ERROR_ALLOWED, NEAR
from .objective import Objective
from .search import Precision, Search
from .surface import LEAST_ROUGHNESS, WIDENING, Surface, Top, doubts_of_bounds, regress, terms_in, top_of

MOST_ROUNDS, SCALING_ROUNDS = 60, 4
SCALING_FALL = 1.5  # what the likelihood should lose to either side of a parameter, once its scale is known
WIDEST = 0.95  # the design's radius in standard errors, over the root of the dimension
NARROWEST, LEAST_WINDOW = 0.15, 0.6  # standard errors: of the radius, and of that in which stars are gathered
CUBIC_SHARE = 1.3  # of the noise in a bend: what the cubic terms may reach at that radius
NEARBY, FORGOTTEN = 1.5, 2.5  # windows: within which a point counts in full, and beyond which it says nothing
MOST_POINTS = 500  # in a regression beside its coefficients
SE_ERROR_WANTED = 0.1  # relative
NEAR_EDGE = 2.5  # the factor on the errors allowed there, where an error in a variance is a far smaller one in an SD
# For each parameter, in likelihoods with a standard error of 0.1: past the first, standard errors may be rougher.
PATIENCE, GIVING_UP = 1.5, 100
NO_NOISE = 1e-5  # a variance
WIDEST_STEP = 1.0  # on a log scale


@dataclass
class Fallback:
    search: Search
    model: Model
    units: int
    objective_at: Callable[[np.ndarray, str], Objective]  # with settings chosen for this θ, and a purpose
    on_step: Callable[[float, float], None]
    seed: int
    #: A square root of the covariance of the free parameters' powers: see `Chart`. Empty until it is guessed.
    root: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    stars: Stars = field(init=False)
    _objective: Objective = field(init=False)
    _best: tuple[np.ndarray, float, float] | None = None  # the last centre, its value and the error of that
    _doubts: np.ndarray = field(init=False)
    _roughness: float = LEAST_ROUGHNESS
    _variance: float = math.inf  # of the latest gains

    def __post_init__(self) -> None:
        self.stars = Stars.none(len(self.search.theta), len(self.search.free), self.units)

    def run(self, care: float = 1) -> None:
        """With `care`, the errors allowed are so many times smaller."""
        search, free = self.search, list(self.search.free)
        search.precision = search.problem = None
        planned_at, reach, more, best = self._choose_settings(), 3.0, 0.0, self._best
        before = np.full((2, len(free)), np.inf)
        if not len(self.stars.values):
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

            if more:
                search.widest_log = max((WIDEST_LOG, NEARLY_LINEAR), key=self._evidence)
                chart, centre, metric = self._frame()
            top = self._climb(chart, centre, metric, reach)
            step = chart.u(search.theta) - centre
            length, moved = float(np.linalg.norm(np.linalg.solve(top.root, step))), abs(step / top.se).max()
            reach = 2 * reach if length > 0.7 * reach else max(reach / 2, 2)
            self.on_step(top.value, length)
            is_pulled = np.isinf(chart.bounds[0]) & (step < -top.se)
            search.widest_log = search.widest_log if moved < 2 else WIDEST_LOG
            if vanishing(search, self._objective.estimator.study, is_pulled[np.isin(free, search.active)]):
                return
            found, allowed = np.array([top.mc_se / top.se, top.se_error]), self._allowed(chart, top) / care
            # Errors that have fallen faster than the points have grown owe that to luck.
            errors, before = (np.maximum(found, before / (1 + max(more, 0.3))) / allowed).max(axis=0), found
            if errors.max() <= 1 and moved < NEAR:
                self._finish(chart, top)
                return
            if self._work > 2 * GIVING_UP * care**2 and self._variance > NO_NOISE:
                break
            is_near = moved < 2 * NEAR + 2 * found[0].max()
            more = float(np.clip((found / allowed).max() ** 2 - 1, 0.2, 0.6)) * is_near
        if best:  # the last step may have led anywhere
            come_in(search, best[0])
        unsure = search.names(np.array(free)[errors >= min(errors.max(), 1)] if best else free)
        search.problem = (
            f"{listed(unsure)} had not settled after {self.stars.values.size} likelihoods, so the data may not "
            "determine them. Fix one of them, simplify the model, or try other starting values"
        )

    @property
    def _work(self) -> float:
        """So far, for each parameter: in likelihoods with a standard error of 0.1."""
        stars, dim = self.stars, len(self.root)
        variance = np.median(stars.variances * np.maximum(stars.efforts, 1))
        return float(0.01 / variance * stars.efforts.sum() * (2 * dim + 1) / max(dim, 3))

    def _allowed(self, chart: Chart, top: Top) -> np.ndarray:
        """(2, parameter): the Monte Carlo errors of the estimate and of its standard error, in standard errors."""
        objective, is_near_edge = self._objective, (abs(chart.u(self.search.theta) - chart.bounds) < top.se).any(axis=0)
        roughly = np.clip(math.sqrt(self._work / PATIENCE), 1, 3)
        both = np.array([[MC_ERROR_ALLOWED * objective.haste], [SE_ERROR_WANTED * roughly]])
        return both * np.where(is_near_edge, NEAR_EDGE, 1) * (objective.thrift if self._work < GIVING_UP else 1)

    def _guess_scales(self) -> np.ndarray:
        """Along the axes. A poor pilot's curvature would hide directions in which it is far too narrow."""
        search, free = self.search, list(self.search.free)
        like = np.where(np.isin(np.arange(len(search.theta)), list(search.pinned)), search.start, search.theta)
        coordinates = Coordinates(search.population, search.free)
        widths = coordinates.first_guess(like) * np.where(like == search.theta, 2, 5)[free]
        return np.diag(widths * coordinates.slopes(like) * power_slopes(self.model, like, free))

    def _choose_settings(self) -> np.ndarray:
        self._objective = self.objective_at(self.search.theta, f"surface {len(self.stars.values)}")
        return self.search.theta

    def _frame(self, widest: float = 0) -> tuple[Chart, np.ndarray, np.ndarray]:
        """A chart, the best point on it, and a square root of the covariance there."""
        theta = self.search.theta
        chart = Chart.around(
            self.model,
            theta,
            list(self.search.free),
            np.linalg.norm(self.root, axis=1),
            widest or self.search.widest_log,
        )
        return chart, chart.u(theta), self.root / chart.slopes(theta)[:, None]

    def _find_scales(self) -> None:
        """Widen or narrow each axis until the likelihood bends along it."""
        if not self.root.size:
            self.root = self._guess_scales()
        unknown = np.arange(len(self.root))
        for _ in range(SCALING_ROUNDS):
            chart, centre, metric = self._frame()
            wanted = centre + rays(metric.T[unknown] * math.sqrt(2 * SCALING_FALL))
            found = evaluated(self._objective, chart.thetas(wanted))
            if len(unknown) == len(centre):
                self.stars = self.stars.joined(found)
            with np.errstate(invalid="ignore"):
                falls = np.nan_to_num(found.values[0, 0] - found.values[0, 1:], nan=np.inf).reshape(2, -1)
            kept = np.linalg.norm(np.linalg.solve(metric, (wanted.clip(*chart.bounds) - centre).T), axis=0)[1:]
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
        return min(WIDEST * math.sqrt(max(len(self.root), 3)), max(by_cubic, NARROWEST))

    @property
    def _window(self) -> float:
        return max(self._radius(), LEAST_WINDOW)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(named_keys(self.seed, "design", [len(self.stars.values)]))

    def _sample(self, chart: Chart, centre: np.ndarray, metric: np.ndarray, more: float) -> tuple[float, float]:
        """Add a round of stars, with `more` times the effort of those nearby. Returns the central value and error."""
        dim, radius, most = len(centre), self._radius(), self._most_stars
        nearby = np.median(self.stars.around(chart, centre, metric)[1], axis=1) < NEARBY * self._window
        efforts = self.stars.efforts[nearby][-most:]
        count = math.ceil(max(2, min(more * len(efforts), most / 4), (dim + 1) / 2 - len(efforts) / 2))
        displaced = efforts[: max(len(efforts) + count - most, 0)].sum()  # the newest push the oldest out
        effort = max(round((more * efforts.sum() + displaced) / count), 1) if more else 1
        self._objective.unit_variances = self.unit_variances
        thetas = chart.thetas(centre + radius * turned(dim, count, self._rng()) @ metric.T)
        thetas[:, 0] = self.search.theta
        self.stars = self.stars.joined(*(evaluated(self._objective, each, effort) for each in thetas))
        found = self.stars.take(np.arange(-count, 0))
        self._variance = float(found.bend_variances.mean())
        return found.values[:, 0].mean(), math.sqrt(found.variances.mean() / count)

    @property
    def unit_variances(self) -> np.ndarray | None:
        """By the latest stars, of which each counts alike whatever its radius."""
        latest = self.stars.unit_variances[-self._most_stars :]
        return (latest / (latest.sum(axis=1, keepdims=True) + 1e-300)).mean(axis=0) if len(latest) else None

    @property
    def _most_stars(self) -> int:
        dim = len(self.root)
        return max((MOST_POINTS + terms_in(dim)) // (2 * dim + 1), dim // 2 + 4)

    def _surface(self, chart: Chart, u: np.ndarray, metric: np.ndarray, least_roughness: float) -> Surface:
        (x, distances), radius = self.stars.around(chart, u, metric), self._window
        # Later stars are the more precise. To prefer the nearest would leave ever less to lean on.
        order = np.lexsort(
            (-np.arange(len(x)), np.maximum(np.quantile(distances, 0.5, 1, method="lower"), NEARBY * radius))
        )
        kept = order[: self._most_stars]
        stars, near = self.stars.take(kept), distances[kept] < FORGOTTEN * radius
        return regress(x[kept][near], stars.values[near], stars.errors(near), least_roughness)

    def _evidence(self, widest: float) -> float:
        return self._surface(*self._frame(widest), LEAST_ROUGHNESS).evidence

    def _climb(self, chart: Chart, centre: np.ndarray, metric: np.ndarray, reach: float) -> Top:
        """Move toward the top of the surface. While that is among the points, it is regressed again from there."""
        search, free, (least, most) = self.search, np.array(self.search.free), chart.bounds
        u, is_log, radius = centre, np.isfinite(chart.ends).any(axis=0), self._window
        # While it is cheap, doubt the quadratic more: that draws the design in, and toward the very top.
        least_roughness = max(self._roughness / 4, LEAST_ROUGHNESS / self._objective.thrift**2)
        # A curvature changes by about its own size as a parameter does, so a weak one makes for a rough surface.
        usual, _, usual_metric = self._frame(WIDEST_LOG)
        relative = np.linalg.norm(usual_metric, axis=1)[is_log & np.isinf(usual.bounds).all(axis=0)]
        least_roughness = max(least_roughness, min(1.5 * relative.max(initial=0), WIDEST_LOG))
        for _ in range(3):
            surface = self._surface(chart, u, metric, least_roughness)
            held = (u >= most) * 1.0 - (u <= least), np.isin(free, list(search.idle))
            top = top_of(surface, metric, *held)
            step = top.step * top.trust
            step = step * min(
                1,
                (reach if top.trust > 0.5 else radius / 3) / (math.hypot(*np.linalg.solve(metric, step)) + 1e-300),
            )
            step = step * min(1, WIDEST_STEP / abs(step[is_log]).max(initial=1e-300))
            u, self._roughness = np.clip(u + step, least, most), surface.roughness
            if np.linalg.norm(np.linalg.solve(metric, u - centre)) > radius / 2 or abs(step / top.se).max() < 0.1:
                break
        self._doubts = doubts_of_bounds(surface, metric, *held) * (abs(held[0] * top.step) == 0)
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
        root, noise = (slopes[:, None] * each[active] for each in (np.hstack([top.root, self._doubts]), top.step_noise))
        search.precision = Precision(root, noise, top.se_error[active], np.zeros(active.sum(), bool))
        if search.inert and search.pinned <= search.inert:
            search.problem = does_not_depend(search)
