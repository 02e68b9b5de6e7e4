"""The sturdy search: a quadratic is regressed on plain likelihoods, within a standard error or two of the best point.

It asks nothing of the pilot or of a guide, so it works wherever the likelihood itself does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..errors import listed
from ..model import Model
from .boundary import come_in, does_not_depend, find_inert
from .causes import vanishing
from .chart import NEARLY_LINEAR, WIDEST_LOG, Chart, power_slopes
from .coordinates import SHORT_OF_ZERO, Coordinates
from .design import Design
from .measure import FAR, MC_ERROR_ALLOWED, NEAR
from .objective import Objective
from .search import Precision, Search
from .stars import Stars, evaluated, rays
from .surface import LEAST_ROUGHNESS, WIDENING, Top, doubts_of_bounds, top_of

MOST_ROUNDS, SCALING_ROUNDS = 60, 4
SCALING_FALL = 1.5  # what the likelihood should lose to either side of a parameter, once its scale is known
SE_ERROR_WANTED = 0.1  # relative
NEAR_EDGE = 2.5  # the factor on the errors allowed there, where an error in a variance is a far smaller one in an SD
# For each parameter, in likelihoods with a standard error of 0.1: past the first, standard errors may be rougher.
PATIENCE, GIVING_UP = 1.5, 100
# Errors within FAIR times those allowed have to do, if IN_VAIN times the work has left them so: they are not noise.
FAIR, IN_VAIN = 1.8, 3.3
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
    design: Design = field(init=False)
    _objective: Objective = field(init=False)
    _best: tuple[np.ndarray, float, float] | None = None  # the last centre, its value and the error of that
    _trusted: bool = False
    _was_misled: bool = False
    _doubts: np.ndarray = field(init=False)  # see `doubts_of_bounds`

    def __post_init__(self) -> None:
        self.design = Design(Stars.none(len(self.search.theta), len(self.search.free), self.units), self.seed)

    def run(self, care: float = 1) -> None:
        """With `care`, the errors allowed are so many times smaller."""
        search, free = self.search, list(self.search.free)
        search.precision = search.problem = None
        planned_at, reach, more, best = self._choose_settings(), 3.0, 0.0, self._best
        before, fair_at, last_moved = np.full((2, len(free)), np.inf), math.inf, 0.0
        if not len(self.design.stars.values):
            self._find_scales()
        for _ in range(MOST_ROUNDS):
            chart, centre, metric = self._frame(self.search.widest_log)
            if not (abs(chart.u(planned_at) - centre) < FAR * np.linalg.norm(metric, axis=1)).all():
                planned_at = self._choose_settings()
            if self._objective.meter.is_spent:
                search.problem = self._objective.meter.problem
                return
            value, error = self.design.add_round(self._objective, chart, metric, more)
            if best and not value > best[1] - 1 - 3 * math.hypot(best[2], min(error, 2 * best[2])):
                search.move(best[0])  # the step has overshot
                self.root, reach, best = self.root / 1.5, max(reach / 3, 0.5), None
                continue
            if value == -math.inf:
                search.problem = "the likelihood is zero at the point reached"
                return
            best = self._best = search.theta, value, error

            if more:  # a ridge that is straight in the logarithms is bent in the parameters, and the other way round
                search.widest_log = max((WIDEST_LOG, NEARLY_LINEAR), key=self._evidence)
                chart, centre, metric = self._frame(self.search.widest_log)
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
            if errors.max() <= FAIR:
                fair_at = min(fair_at, self.design.work)
            is_precise = errors.max() <= (FAIR if self.design.work > IN_VAIN * fair_at else 1)
            stride, last_moved = max(moved, last_moved / 2), moved  # on a bent ridge, one short step is no arrival
            if is_precise and stride < NEAR * self._objective.thrift**2:
                if self._objective.trusts_pilot:  # a guide that was sound a little way off may miss paths here
                    planned_at = self._choose_settings()
                if len(self.design.stars.values):
                    self._finish(chart, top)
                    return
                before, fair_at, more = np.full_like(before, np.inf), math.inf, 0
                continue
            if self.design.work > 2 * GIVING_UP * care**2 and self.design.bend_variance > NO_NOISE:
                break
            is_near = moved < 2 * NEAR + 2 * found[0].max()
            more = float(np.clip((found / allowed).max() ** 2 - 1, 0.2, 0.6)) * is_near
        self.step_back()
        unsure = search.names(np.array(free)[errors >= min(errors.max(), 1)] if best else free)
        search.problem = (
            f"{listed(unsure)} had not settled after {self.design.stars.values.size} likelihoods, so the data may not "
            "determine them. Fix one of them, simplify the model, or try other starting values"
        )

    def step_back(self) -> None:
        """To the last centre. The step from there has not been tried, and may lead anywhere."""
        if self._best:
            come_in(self.search, self._best[0])

    def _allowed(self, chart: Chart, top: Top) -> np.ndarray:
        """(2, parameter): the Monte Carlo errors of the estimate and of its standard error, in standard errors."""
        objective, is_near_edge = self._objective, (abs(chart.u(self.search.theta) - chart.bounds) < top.se).any(axis=0)
        roughly = np.clip(math.sqrt(self.design.work / PATIENCE), 1, 3)
        both = np.array([[MC_ERROR_ALLOWED * objective.haste], [SE_ERROR_WANTED * roughly]])
        return both * np.where(is_near_edge, NEAR_EDGE, 1) * (objective.thrift if self.design.work < GIVING_UP else 1)

    def _guess_scales(self) -> np.ndarray:
        """Along the axes. A poor pilot's curvature would hide directions in which it is far too narrow."""
        search, free = self.search, list(self.search.free)
        like = np.where(np.isin(np.arange(len(search.theta)), list(search.pinned)), search.start, search.theta)
        coordinates = Coordinates(search.population, search.free)
        widths = coordinates.first_guess(like) * np.where(like == search.theta, 2, 5)[free]
        return np.diag(widths * coordinates.slopes(like) * power_slopes(self.model, like, free))

    def _choose_settings(self) -> np.ndarray:
        """Stars that rest on a guide are dropped if it turns out unsound, and it is not trusted again."""
        new, stars = self.objective_at(self.search.theta, f"surface {len(self.design.stars.values)}"), self.design.stars
        if self._trusted and not new.trusts_pilot:
            self.design.stars, self._was_misled = stars.take(np.arange(0)), True
        if not (self._was_misled and new.trusts_pilot):
            self._objective, self._trusted = new, new.trusts_pilot
        return self.search.theta

    def _frame(self, widest_log: float) -> tuple[Chart, np.ndarray, np.ndarray]:
        """A chart, the best point on it, and a square root of the covariance there."""
        theta, se = self.search.theta, np.linalg.norm(self.root, axis=1)
        chart = Chart.around(self.model, theta, list(self.search.free), se, widest_log)
        return chart, chart.u(theta), self.root / chart.slopes(theta)[:, None]

    def _find_scales(self) -> None:
        """Widen or narrow each axis until the likelihood bends along it."""
        if not self.root.size:
            self.root = self._guess_scales()
        unknown = np.arange(len(self.root))
        for _ in range(SCALING_ROUNDS):
            chart, centre, metric = self._frame(self.search.widest_log)
            wanted = centre + rays(metric.T[unknown] * math.sqrt(2 * SCALING_FALL))
            found = evaluated(self._objective, chart.thetas(wanted))
            if len(unknown) == len(centre):
                self.design.stars = self.design.stars.joined(found)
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

    def _evidence(self, widest_log: float) -> float:
        return self.design.surface(*self._frame(widest_log), LEAST_ROUGHNESS).evidence

    def _climb(self, chart: Chart, centre: np.ndarray, metric: np.ndarray, reach: float) -> Top:
        """Move toward the top of the surface. While that is among the points, it is regressed again from there."""
        search, free, (least, most) = self.search, np.array(self.search.free), chart.bounds
        u, is_log, radius = centre, np.isfinite(chart.ends).any(axis=0), self.design.window
        # While it is cheap, doubt the quadratic more: that draws the design in, and toward the very top.
        least_roughness = max(self.design.roughness / 4, LEAST_ROUGHNESS / self._objective.thrift**2)
        # A curvature changes by about its own size as a parameter does, so a weak one makes for a rough surface.
        usual, _, usual_metric = self._frame(WIDEST_LOG)
        relative = np.linalg.norm(usual_metric, axis=1)[is_log & np.isinf(usual.bounds).all(axis=0)]
        least_roughness = max(least_roughness, min(1.5 * relative.max(initial=0), WIDEST_LOG))
        for _ in range(3):
            surface = self.design.surface(chart, u, metric, least_roughness)
            held = (u >= most) * 1.0 - (u <= least), np.isin(free, list(search.idle))
            top = top_of(surface, metric, *held)
            step = top.step * top.trust
            step = step * min(
                1,
                (reach if top.trust > 0.5 else radius / 3) / (math.hypot(*np.linalg.solve(metric, step)) + 1e-300),
            )
            step = step * min(1, WIDEST_STEP / abs(step[is_log]).max(initial=1e-300))
            u, self.design.roughness = np.clip(u + step, least, most), surface.roughness
            if np.linalg.norm(np.linalg.solve(metric, u - centre)) > radius / 2 or abs(step / top.se).max() < 0.1:
                break
        is_new = ((u <= least) | (u >= most)) & (u != centre)
        if is_new.any() and self._objective.value(chart.thetas(u))[0] == -math.inf:  # as where a share has a logarithm
            u = centre + SHORT_OF_ZERO * (u - centre)
        self._doubts = doubts_of_bounds(surface, metric, *held)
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
