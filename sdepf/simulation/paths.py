"""The states at the observation times, at a given step or at one short enough not to matter."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sdepf_kernels.layout import OBSERVE

from ..codegen import forecast_equations, particle_equations
from ..codegen.chains import chain_draw_equations
from ..codegen.schemes import EXACT, Scheme, default_scheme
from ..errors import listed
from ..inner import Mesh, Nodes
from ..inner.mesh import ACCURACY, cheapest
from ..inner.schedules import trace_paths
from ..inner.stepping import Stepping
from ..model import MarkovModel
from ..study import Study

CHUNK = 2**22  # numbers traced at once
WASHED_OUT = 1e-6  # of the largest state: what counts as the size of one that is gone before it is first seen
FINE_ACCURACY = 1e-4  # of the mesh of a model without noise
FIRST_SUBSTEPS, MOST_STEPS, MOST_WORK = 2, 2**22, 2**31  # per piece; per path; per subject
# The change allowed in the last halving: a share of the value, plus a share of its largest over time.
NOISE_FREE, WITH_NOISE = (1e-6, 1e-12), (0.0, 1e-3)
FIRST_UNDER_NOISE = 8  # more, since two moments do not show all that a step does to the noise
TRIAL_REPLICATES = 32  # whose effects place the cuts, and settle the step of a model with noise


class Steps(NamedTuple):
    stepping: Stepping
    substeps: np.ndarray | None  # by subject; None where they are to be halved until the paths themselves settle


@dataclass(frozen=True)
class Paths:
    """Results are (observation, replicate, state), with the observations in the study's order."""

    study: Study
    parameters: np.ndarray  # (subject, replicate, parameter)
    keys: np.ndarray  # (subject, replicate)
    threads: int

    @property
    def owners(self) -> np.ndarray:
        return self.study.owners[self.study.kind == OBSERVE]

    def at_step(self, stepping: Stepping, subjects: np.ndarray | None = None, moments: bool = False) -> np.ndarray:
        """With `moments`, the Kalman means and SDs with nothing observed stand in for the states."""
        study, replicates, states = self.study, self.keys.shape[1], len(self.study.model.states)
        subjects = np.arange(len(study.ids)) if subjects is None else subjects
        is_chain = isinstance(study.model, MarkovModel)
        write = chain_draw_equations if is_chain else forecast_equations if moments else particle_equations
        rows = states * (states + 1 if moments or is_chain else 1) + 3  # at most, in a trace
        width, records = (
            states * (1 + moments),
            np.flatnonzero((study.kind == OBSERVE) & np.isin(study.owners, subjects)),
        )
        result = np.empty((len(records), replicates, width))
        size = max(CHUNK // (replicates * study.longest(subjects) * rows), 1)
        for part in np.split(subjects, np.arange(size, len(subjects), size)):
            parameters = self.parameters[part].reshape(len(part) * replicates, 1, self.parameters.shape[2])
            nodes = Nodes(np.repeat(part, replicates), parameters, self.keys[part].ravel(), parameters[:, 0])
            trace = trace_paths(study, write, stepping, nodes, self.threads)
            here = np.isin(study.owners[records], part)
            owner = study.owners[records[here]]
            trace = trace.reshape(len(part), replicates, *trace.shape[1:])
            result[here] = trace[np.searchsorted(part, owner), :, records[here] - study.first[owner], :width]
        result[..., states:] = np.sqrt(abs(result[..., states:]))
        return result

    def steps(self, theta: np.ndarray, dt: float | None, scheme: Scheme, may_swap: bool) -> Steps:
        study, noisy = self.study, self.study.model.has_noise(theta)
        if isinstance(study.model, MarkovModel):
            return Steps(Stepping(None, EXACT, 1), np.ones(len(study.ids), int))
        if dt is not None or not study.takes_steps:
            return Steps(Stepping(dt or 1.0, scheme, 1), np.ones(len(study.ids), int))
        points = dict(enumerate(self.parameters[:, :TRIAL_REPLICATES]))
        mesh = Mesh.through(study, points, theta, ACCURACY if noisy else FINE_ACCURACY)
        stepping = Stepping(*cheapest(study, mesh, scheme, may_swap, self.threads), 1)
        return Steps(stepping, self.settled_substeps(stepping) if noisy else None)

    def states(self, steps: Steps) -> np.ndarray:
        stepping, substeps = steps
        if substeps is None:
            return self._halve(stepping, moments=False)[0]
        result = np.empty((len(self.owners), self.keys.shape[1], len(self.study.model.states)))
        for each in np.unique(substeps[self.owners]).tolist():
            own = stepping._replace(substeps=each)
            result[substeps[self.owners] == each] = self.at_step(own, np.flatnonzero(substeps == each))
        return result

    def without_noise(self, theta: np.ndarray) -> np.ndarray:
        """The solution of the drift's own equation, in which jumps count by their mean."""
        model = self.study.model
        if not model.states:
            return np.zeros((len(self.owners), self.keys.shape[1], 0))
        stepping, _ = self.steps(theta, None, default_scheme(model), may_swap=True)
        return self._halve(stepping, moments=model.has_noise(theta))[0][..., : len(model.states)]

    def settled_substeps(self, stepping: Stepping) -> np.ndarray:
        """By subject: so many that the states' means and SDs no longer change."""
        trial = replace(self, parameters=self.parameters[:, :TRIAL_REPLICATES], keys=self.keys[:, :TRIAL_REPLICATES])
        return trial._halve(stepping, moments=True)[1]

    def _halve(self, stepping: Stepping, moments: bool) -> tuple[np.ndarray, np.ndarray]:
        """Halve each subject's steps until its values settle. Returns them, and its substeps."""
        study, owners, (relative, floor) = self.study, self.owners, WITH_NOISE if moments else NOISE_FREE
        first = FIRST_UNDER_NOISE if moments else FIRST_SUBSTEPS
        substeps, active = np.full(len(study.ids), first), np.unique(owners)
        base_steps = study.per_subject(stepping._replace(substeps=1).steps(study))
        coarse = self.at_step(stepping._replace(substeps=first), active, moments)
        best, unsettled = coarse.copy(), list[int]()
        while active.size:
            substeps[active] *= 2
            rows = np.isin(owners, active)
            fine = self.at_step(stepping._replace(substeps=int(substeps[active[0]])), active, moments)
            starts = np.searchsorted(owners[rows], active)
            with np.errstate(invalid="ignore", over="ignore"):
                # Richardson's extrapolation removes the leading error of a path without noise.
                new = fine if moments else fine + (fine - coarse[rows]) / (2**stepping.scheme.order_without_noise - 1)
                largest = np.maximum.reduceat(abs(new), starts)[np.searchsorted(active, owners[rows])]
                largest = np.maximum(largest, WASHED_OUT * largest.max(axis=-1, keepdims=True))
                close = (abs(new - best[rows]) <= relative * abs(new) + floor * largest) & np.isfinite(new)
            coarse[rows], best[rows] = fine, new
            settled = np.logical_and.reduceat(close.all(axis=(1, 2)), starts)
            spent = 2 * base_steps[active] * substeps[active] > min(MOST_STEPS, MOST_WORK / self.keys.shape[1])
            settled |= base_steps[active] == 0
            unsettled.extend(active[spent & ~settled])
            active = active[~(settled | spent)]
        if unsettled:
            warnings.warn(
                f"The paths of subjects {listed(study.ids[k] for k in unsettled)} had not settled at the shortest step "
                "tried. The model may blow up, be chaotic, or have a drift that jumps with a state. Set dt yourself.",
                stacklevel=4,
            )
        return best, substeps
