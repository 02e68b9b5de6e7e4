"""The sturdy search: a quadratic is regressed on plain likelihoods, within a standard error or two of the best point.

It asks nothing of the pilot or of a guide, so it works wherever the likelihood itself does.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import listed
from ..model import Model
from .arrival import HARDLY_BENT, Arrival, Summit
from .boundary import come_in, does_not_depend, find_inert
from .causes import is_flat_along, vanishing
from .chart import NEARLY_LINEAR, WIDEST_LOG, Chart, power_slopes
from .coordinates import SHORT_OF_ZERO, Coordinates
from .design import Design
from .measure import FAR, NEAR
from .objective import Objective
from .search import Precision, Search
from .stars import Stars, evaluated, rays
from .surface import LEAST_ROUGHNESS, WIDENING, doubts_of_bounds, top_of

MOST_ROUNDS, SCALING_ROUNDS = 60, 4
SCALING_FALL = 1.5  # what the likelihood should lose to either side of a parameter, once its scale is known
WIDEST_STEP = 1.0  # on a log scale
FIRST_REACH = 3.0  # of a step, in standard errors


class _Centre(NamedTuple):
    """Of a round's stars."""

    theta: np.ndarray
    value: float
    error: float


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
    _has_trusted: bool = False  # a guide, for the stars so far
    _best: _Centre | None = None
    _reach: float = FIRST_REACH
    _was_misled: bool = False

    def __post_init__(self) -> None:
        self.design = Design(Stars.none(len(self.search.theta), len(self.search.free), self.units), self.seed)

    @property
    def has_taken_long(self) -> bool:
        return self._objective.has_taken_long

    def run(self, care: float = 1, rounds: int = MOST_ROUNDS) -> None:
        """For `care`, see `Design`."""
        search, self.design.care = self.search, care
        search.precision = search.problem = None
        planned_at, arrival, self._reach = self._choose_settings(), Arrival(self.design), FIRST_REACH
        if not len(self.design.stars.values):
            self._find_scales()
        last = self._best
        for _ in range(rounds):
            chart, centre, metric = self._frame(search.widest_log)
            # The last rounds' steps decide the estimates, and a weak rate can double within a standard error.
            within = NEAR if arrival.more else FAR
            if not (abs(chart.u(planned_at) - centre) < within * np.linalg.norm(metric, axis=1)).all():
                planned_at = self._choose_settings()
            if self._objective.meter.is_spent:
                search.problem = self._objective.meter.problem
                return
            value, error = self.design.add_round(self._objective, chart, metric, arrival.more)
            if last and not value > last.value - 1 - 3 * math.hypot(last.error, min(error, 2 * last.error)):
                search.move(last.theta)  # the step has overshot
                self.root, self._reach, last = self.root / 1.5, max(self._reach / 3, 0.5), None
                continue
            if value == -math.inf:
                search.problem = "the likelihood is zero at the point reached"
                return
            last = self._best = _Centre(search.theta, value, error)
            summit = self._step(arrival)
            if search.problem:
                return
            if arrival.has_arrived:
                if self._objective.trusts_pilot:  # a guide that was sound a little way off may miss paths here
                    planned_at = self._choose_settings()
                if len(self.design.stars.values):
                    return self._finish(summit)
                arrival = Arrival(self.design)
            elif arrival.is_hopeless:
                break
        self.step_back()
        unsure = search.names(list(search.free) if arrival.unsure is None else np.compress(arrival.unsure, search.free))
        search.problem = (
            f"{listed(unsure)} had not settled after {self.design.stars.values.size} likelihoods, so the data may not "
            "determine them. Fix one of them, simplify the model, or try other starting values"
        )

    def refine(self, checked: list[Stars]) -> None:
        """By the likelihoods of a check that it has passed. They lie nearer the top, and show how it is skewed."""
        search, passed = self.search, replace(self.search)
        assert passed.precision and passed.precision.influence is not None
        self._finish(self._climb(*self._frame(search.widest_log), checked))
        if search.problem or search.active != passed.active or passed.distance_from(search.theta) > NEAR:
            vars(search).update(vars(passed))  # that would need a check of its own
        elif search.precision:
            growth = (search.precision.se / passed.precision.se)[:, None] ** 2
            search.precision = search.precision._replace(influence=passed.precision.influence * growth)

    def _step(self, arrival: Arrival) -> Summit:
        search = self.search
        if arrival.more:  # a ridge that is straight in the logarithms is bent in the parameters, and the reverse
            search.widest_log = max((WIDEST_LOG, NEARLY_LINEAR), key=self._evidence)
        chart, centre, metric = self._frame(search.widest_log)
        summit = self._climb(chart, centre, metric)
        top, u = summit.top, chart.u(search.theta)
        length, moved = float(np.linalg.norm(np.linalg.solve(top.root, u - centre))), abs((u - centre) / top.se).max()
        self._reach = 2 * self._reach if length > 0.7 * self._reach else max(self._reach / 2, 2)
        self.on_step(top.value, length)
        search.widest_log = search.widest_log if moved < 2 else WIDEST_LOG
        is_pulled = np.isinf(chart.bounds[0]) & (u - centre < -top.se)
        vanishing(search, self._objective.estimator.study, is_pulled[np.isin(search.free, search.active)])
        arrival.note(self._objective, summit, moved)
        return summit

    def step_back(self) -> None:
        """To the last centre. The step from there has not been tried, and may lead anywhere."""
        if self._best:
            come_in(self.search, self._best.theta)

    def _guess_scales(self) -> np.ndarray:
        """Along the axes. A poor pilot's curvature would hide directions in which it is far too narrow."""
        search, free = self.search, list(self.search.free)
        like = np.where(np.isin(np.arange(len(search.theta)), list(search.pinned)), search.start, search.theta)
        coordinates = Coordinates(search.population, search.free)
        widths = coordinates.first_guess(like) * np.where(like == search.theta, 2, 5)[free]
        return np.diag(widths * coordinates.slopes(like) * power_slopes(self.model, like, free))

    def _choose_settings(self) -> np.ndarray:
        """Stars that rest on a guide are dropped if it turns out unsound, and it is not trusted again."""
        new = self.objective_at(self.search.theta, f"surface {len(self.design.stars.values)}")
        if self._has_trusted and not new.trusts_pilot:
            self.design.forget()
            self._was_misled = True
        if not (self._was_misled and new.trusts_pilot):
            self._objective, self._has_trusted = new, new.trusts_pilot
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

    def _climb(self, chart: Chart, centre: np.ndarray, metric: np.ndarray, checked: Sequence[Stars] = ()) -> Summit:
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
            surface = self.design.surface(chart, u, metric, least_roughness, checked)
            held = (u >= most) * 1.0 - (u <= least), np.isin(free, list(search.idle))
            top = top_of(surface, metric, *held)
            step = top.step * top.trust
            step = step * min(
                1,
                (self._reach if top.trust > 0.5 else radius / 3)
                / (math.hypot(*np.linalg.solve(metric, step)) + 1e-300),
            )
            step = step * min(1, WIDEST_STEP / abs(step[is_log]).max(initial=1e-300))
            u, self.design.roughness = top.within(chart.bounds, u + step), surface.roughness
            if np.linalg.norm(np.linalg.solve(metric, u - centre)) > radius / 2 or abs(step / top.se).max() < 0.1:
                break
        is_new = ((u <= least) | (u >= most)) & (u != centre)
        if is_new.any() and self._objective.value(chart.thetas(u))[0] == -math.inf:  # as where a share has a logarithm
            u = centre + SHORT_OF_ZERO * (u - centre)
        before, search.pinned = search.pinned, set(free[(u <= least) | (u >= most)].tolist())
        search.move(chart.thetas(u))
        self.root = chart.slopes(search.theta)[:, None] * top.root
        if search.pinned != before:
            search.inert = set()
        if top.is_unbent.any() and not search.inert:
            find_inert(search, self._objective, free[top.is_unbent].tolist())
        # Those of a share and of an effect's SD are too dear to know closely where they give no interval anyway.
        may_be_rough = (np.isfinite(chart.limits[1]) | np.isin(free, search.population.omegas)) & self.has_taken_long
        doubts = functools.partial(doubts_of_bounds, surface, metric, *held)
        return Summit(chart, search.theta, top, doubts, may_be_rough)

    def _finish(self, summit: Summit) -> None:
        search, free, (chart, _, top, doubts, _) = self.search, list(self.search.free), summit
        active = np.isin(free, search.active)
        slopes = chart.slopes(search.theta)[active] / power_slopes(self.model, search.theta, free)[active]
        root, noise = (slopes[:, None] * each[active] for each in (np.hstack([top.root, doubts()]), top.step_noise))
        flat = summit.roughness[active] > HARDLY_BENT
        search.precision = Precision(root, noise, top.se_error[active], flat)
        if flat.any():
            search.problem = is_flat_along(search, flat)
        if search.inert and search.pinned <= search.inert:
            search.problem = does_not_depend(search)
