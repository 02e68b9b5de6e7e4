"""The fast search: Newton's method for a log-likelihood that may be noisy, and whose maximum may lie on a boundary."""

import math
from collections.abc import Callable

import numpy as np

from ..errors import listed
from ..model import roles
from . import measure
from .boundary import Boundary
from .causes import is_flat_along, vanishing
from .curvature import Curvature
from .measure import LAST_STEP, MC_ERROR_ALLOWED, NEAR, SPACING, SPACING_IF_EXACT, LastStep, is_precise
from .objective import Objective
from .quadratic import SPARE_SUBJECTS, Quadratic
from .search import Search

MOST_STEPS, MOST_STEPS_OF_PARTICLES = 150, 6  # and two for each parameter, or one
MOST_FAILURES = 3  # of a line search after a survey
TOLERANCE, PILOT_TOLERANCE = 1e-3, 0.05  # the last step without noise, in standard errors
STALLED, STALLING = 0.1, 6  # the gain in a pilot over so many steps


class Newton:
    """One climb. A rough objective, which is a pilot, is searched less closely and with less patience.

    `on_step` is told the log-likelihood and the step's length. Unless it `needs_survey`, it may end on a stride.
    """

    def __init__(
        self,
        search: Search,
        curvature: Curvature,
        objective: Objective,
        on_step: Callable[[float, float], None],
        needs_survey: bool = True,
    ) -> None:
        self._search, self._curvature, self._objective = search, curvature, objective
        self._on_step, self._needs_survey = on_step, needs_survey
        self._boundary, self._noisy = Boundary(search, objective), objective.is_noisy(search.start)
        self._finest = SPACING if self._noisy else SPACING_IF_EXACT
        self._spacing = self._finest if self._noisy or curvature.positions else 1.0
        self._failures, self._values = 0, list[float]()
        self._last_step: LastStep | None = None
        self._divisors = roles.divisors(objective.estimator.study.model)

    def run(self) -> None:
        search, objective = self._search, self._objective
        search.problem = None
        dim = len(search.free)
        steps = MOST_STEPS_OF_PARTICLES + dim if objective.has_particles(search.start) else MOST_STEPS + 2 * dim
        for _ in range(steps):
            if objective.meter.is_spent:
                search.problem = objective.meter.problem
            elif not search.active or self._step():
                if not self._boundary.release():
                    return
                self._last_step = search.problem = None
                self._curvature.doubt()
                if self._boundary.has_leapt:
                    self._curvature.positions = ()
            if search.problem:
                return
        search.problem = f"it was still moving after {steps} steps"

    def _step(self) -> bool:
        """Move once. Returns whether that ended on top of the active coordinates."""
        search, coordinates = self._search, self._search.coordinates
        was_finest = self._spacing == self._finest
        local = self._look(self._spacing, self._curvature.is_due(len(search.active), self._noisy))
        if local is None or vanishing(search, self._objective.estimator.study, local.gradient < -0.5):
            return False
        arrived, self._spacing = self._has_arrived(local), self._finest
        if not arrived and self._line_search(local):
            return False
        is_near = arrived or local.length < LAST_STEP
        self._failures += local.is_whole and not is_near
        if self._failures > (0 if self._objective.is_rough else MOST_FAILURES):
            search.problem = "no step along the gradient raised the likelihood, which may not be smooth"
            return False
        is_top = is_near and was_finest and self._knows_curvature(local)
        if is_top and not self._look_for_a_ridge(local):
            return False
        if (is_top or arrived) and not local.flat.any():
            search.move(coordinates.moved(search.theta, self._damped(local)))
        if is_top:
            search.precision = local.precision(coordinates.slopes(search.theta))
            search.problem = None if self._objective.is_rough else _verdict(search, local)
        else:
            self._curvature.doubt()
        return is_top

    def _look(self, spacing: float, whole: bool) -> Quadratic | None:
        """None if there is a problem, or if a parameter was pinned instead."""
        search, objective = self._search, self._objective
        coordinates, theta, last = search.coordinates, search.theta, self._last_step
        self._last_step = None
        if whole:
            objective.forget_places()
        metric = self._curvature.metric(coordinates, theta)
        if (source := measure.source_at(objective, coordinates, theta, metric, spacing, whole)) is None:
            search.problem = "the likelihood is zero right beside the point reached"
            return None
        local = measure.quadratic_from(source, coordinates, theta, last)
        is_pinned = self._boundary.pin(local)  # no effort can measure a curvature that an edge has flattened
        is_kept = not is_pinned and (not objective.is_rough or (self._needs_survey and local.length < 2))
        while is_kept and measure.refine(source, local, objective, theta):
            local = measure.quadratic_from(source, coordinates, theta, last)
        if source.effort >= measure.most_effort(objective, theta) and not (
            is_precise(local) and measure.is_surveyed(local)
        ):
            search.problem = _verdict(search, local) or "Monte Carlo error hides the curvature"
            return None
        self._curvature.update(
            coordinates, theta, local, self._noisy and objective.has_scores and not objective.is_rough
        )
        self._values.append(local.value)
        self._on_step(local.value, local.length)
        return None if is_pinned else local

    def _has_arrived(self, local: Quadratic) -> bool:
        if local.length < LAST_STEP and local.flat.any():
            return True
        if not self._objective.is_rough:
            return measure.has_arrived(local) if self._noisy else local.length < TOLERANCE
        if self._noisy:
            return local.length < max(1, NEAR * math.sqrt(len(local.se)), 3 * local.noise)
        has_stalled = max(self._values[:-STALLING], default=-math.inf) > local.value - STALLED
        return local.length < PILOT_TOLERANCE or has_stalled

    def _damped(self, local: Quadratic) -> np.ndarray:
        return self._search.coordinates.within_reach(self._search.theta, local.step, local.root, self._divisors)

    def _line_search(self, local: Quadratic) -> bool:
        """Shorten the step until the likelihood does not clearly fall, and take it."""
        search, coordinates = self._search, self._search.coordinates
        for shift in self._damped(local) / 3 ** np.arange(7)[:, None]:
            theta = coordinates.moved(search.theta, shift)
            if self._objective.is_as_high(theta, local.value, local.error):
                search.move(theta)
                self._learn_from(shift, local)
                return True
        return False

    def _learn_from(self, shift: np.ndarray, local: Quadratic) -> None:
        objective, survey = self._objective, self._curvature.survey
        length = float(np.linalg.norm(np.linalg.solve(local.root, shift)))
        # Over a short step, the change in a noisy slope says little of the curvature.
        shortest = max(3 * local.noise, 2 * NEAR + local.noise if survey else NEAR * self._noisy)
        if length > shortest and not objective.has_particles(self._search.theta):
            self._last_step = LastStep(shift, local.gradient)
        if self._noisy and objective.has_scores and length < 2 * NEAR and not (survey or objective.is_rough):
            self._curvature.doubt()
        # Far from the top, differences are taken on the scale of the steps, which smooths over any kink.
        self._spacing = self._finest if self._noisy or length < 2 else 0.1 * length

    def _knows_curvature(self, local: Quadratic) -> bool:
        if not (local.is_in_scale or local.flat.any()):
            return False
        if local.is_whole or not self._needs_survey:
            return True
        if survey := self._curvature.survey:
            local.se_error = survey.se_error
            return True
        # Where the axes bear out a survey of the pilot, the rest of it is left for the final check to confirm.
        return (
            self._objective.has_particles(self._search.theta) and local.is_as_expected and self._curvature.is_surveyed
        )

    def _look_for_a_ridge(self, local: Quadratic) -> bool:
        """For too few subjects to tell by their scores: a curved ridge's false curvature fades with the spacing.

        Returns False if that look has changed the search.
        """
        objective, is_few = self._objective, len(self._objective.estimator.ids) < len(local.se) + SPARE_SUBJECTS
        if not is_few or objective.has_scores or objective.has_particles(self._search.theta):
            return True
        closer = self._look(SPACING_IF_EXACT / 2, whole=True)
        if closer and closer.unmeasured <= 1:
            local.flat |= closer.se > 2 * local.se
        return closer is not None


def _verdict(search: Search, local: Quadratic) -> str | None:
    active = np.array(search.active)
    if local.flat.any():
        return is_flat_along(search, local.flat)
    if not is_precise(local):
        noisy = search.names(active[local.mc_se > MC_ERROR_ALLOWED * local.se])
        return (
            f"Monte Carlo error hides the maximum in {listed(noisy) or 'some direction'}. "
            "Use more particles, or an adaptive outer rule"
        )
    return None
