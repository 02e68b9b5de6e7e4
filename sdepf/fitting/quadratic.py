"""The quadratic approximation to the log-likelihood at one θ, with its Monte Carlo errors."""

import math

import numpy as np

from .coordinates import Coordinates
from .derivatives import Derivatives
from .search import Precision

MEASURED = 0.4  # the relative error of the curvature's eigenvalues, under which it is taken as it is
UNSEEN, SPARE_SUBJECTS = 3e-4, 4  # see _on_a_ridge
AS_EXPECTED = 0.25  # a relative change in the curvature


class Quadratic:
    """`metric` is a square root of the covariance expected beforehand. Attributes are in the `coordinates`.

    Attributes
    ----------
    root
        A square root of the covariance of the estimates.
    step, step_noise
        The Newton step, and a square root of its Monte Carlo covariance.
    length, noise
        The step's length in standard errors, and the length that noise alone would give it.
    se_error
        The relative Monte Carlo error of each standard error.
    """

    def __init__(self, found: Derivatives, coordinates: Coordinates, theta: np.ndarray, metric: np.ndarray) -> None:
        dim, information = len(metric), found.information
        self.value, self.error = found.value, math.sqrt(found.variance)
        self.gradient = np.linalg.solve(metric.T, found.gradient)
        self.is_whole = found.unit_information is not None
        information_noise = float((found.information_noise**2).sum())

        # Until the measured curvature is precise, shrink it toward the expected one (James-Stein).
        surprise = information - np.eye(dim)
        doubts = np.linalg.norm(found.information_noise, axis=0)
        self.is_as_expected = bool((abs(surprise) < AS_EXPECTED + 2 * doubts).all())
        bend, axes = np.linalg.eigh(information)
        whiten = axes / np.sqrt(np.maximum(abs(bend), 1e-100))
        relative = whiten.T @ found.information_noise @ whiten * (information_noise > 1e-12)
        #: The factor by which the effort falls short of measuring the curvature in every direction.
        self.unmeasured = float((relative**2).sum() / (MEASURED**2 * dim))
        if self.unmeasured > 1:
            information = np.eye(dim) + surprise * max(1 - information_noise / max((surprise**2).sum(), 1e-300), 0)

        # A very wide prior keeps a flat direction from taking an endless step.
        ridge = metric / coordinates.widest(theta)[:, None]
        bend, axes = np.linalg.eigh(information)
        floor = np.maximum(((ridge @ axes) ** 2).sum(axis=0), 1e-4)
        doubt = 0 if self.unmeasured <= 1 else min(2 * np.sqrt(information_noise / dim), 1)
        sd = np.maximum(abs(bend), np.maximum(floor, doubt)) ** -0.5
        along = found.gradient @ axes * sd
        in_valley = bend < -floor - 2 * np.sqrt(information_noise / dim)
        along = np.where(in_valley & (abs(along) < 1), np.copysign(1, along), along)

        ridges, scores = np.zeros((dim, 0)), found.scores
        if found.unit_information is not None:
            ridges = _on_a_ridge(scores, found.unit_information, axes * sd)
            along -= ridges @ (ridges.T @ along)
            scores = scores - found.unit_information @ (axes * sd @ along)  # as they will be after the step

        self.root = metric @ (axes * sd)
        self.se = np.linalg.norm(self.root, axis=1)
        self._influence = self.root @ (scores @ axes * sd).T
        self.step, self.length = self.root @ along, float(np.linalg.norm(along))
        whitened_noise = found.gradient_noise @ axes * sd
        self.step_noise, self.noise = self.root @ whitened_noise.T, float(np.linalg.norm(whitened_noise))
        reach = self.root @ (axes * sd).T
        in_variances = ((reach @ found.information_noise) * reach).sum(axis=2)
        self.se_error = np.linalg.norm(in_variances, axis=0) / (2 * self.se**2)
        #: Whether the differences were taken on about the right scale.
        self.is_in_scale = bool(((sd > 1 / 3) & (sd < 3)).all())
        unbent = np.hstack([self.root[:, abs(bend) + doubt < floor], self.root @ ridges])
        #: Which coordinates move along a direction that has no curvature to speak of.
        self.flat = np.linalg.norm(unbent, axis=1) > 0.5 * self.se

    @property
    def mc_se(self) -> np.ndarray:
        return np.linalg.norm(self.step_noise, axis=1)

    def precision(self, slopes: np.ndarray) -> Precision:
        """Given dθ / du."""
        root, noise, influence = (slopes[:, None] * each for each in (self.root, self.step_noise, self._influence))
        return Precision(root, noise, self.se_error, self.flat, influence)


def _on_a_ridge(scores: np.ndarray, information: np.ndarray, whiten: np.ndarray) -> np.ndarray:
    """Whitened directions along which no subject's likelihood changes. The arguments are by subject.

    A straight line falls off a curved ridge, which gives a false curvature, but every subject's score along
    it is still zero. So is that of a parameter that one subject alone decides, but there the subjects'
    curvatures do not cancel. The test needs more subjects than parameters.
    """
    scores = scores @ whiten
    seen, directions = np.linalg.eigh(scores.T @ scores)
    along = whiten @ directions
    bends = (information @ along * along).sum(axis=1)
    enough = len(scores) >= len(whiten) + SPARE_SUBJECTS
    return directions[:, (seen < UNSEEN) & (abs(bends).sum(axis=0) > 1.5) & enough]
