"""Random nonlinear models with effects, their data, and their likelihood by the forward equation.

Only `model_of` and `Case` use sdepf. A case is one scalar problem, or two that are mixed linearly into coupled states.
"""

import functools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import sdepf as sde

DRIFTS = {
    "reverting": lambda x, p: p.c - p.k * x,
    "well": lambda x, p: p.c + 2 * p.k * x * (1 - x * x),
    "saturating": lambda x, p: p.c - p.k * (2 * x / np.sqrt(0.25 + x * x) + 0.3 * x),
}
NOISES = {"steady": lambda x, p: p.s + 0 * x, "varying": lambda x, p: p.s * (1 + 0.6 * np.tanh(x))}
#: The distribution for sdepf, and the same from SciPy.
OBSERVATIONS = {
    "plain": (lambda x, a: sde.Normal(x, a), lambda x, a: stats.norm(x, a)),
    "square": (lambda x, a: sde.Normal(x * x, 2 * a), lambda x, a: stats.norm(x * x, 2 * a)),
    "plateau": (
        lambda x, a: sde.Normal(special.expit(2 * x), a / 2),
        lambda x, a: stats.norm(special.expit(2 * x), a / 2),
    ),
    "counts": (lambda x, a: sde.Poisson(np.exp(x) / (8 * a * a)), lambda x, a: stats.poisson(np.exp(x) / (8 * a * a))),
    "heavy tails": (lambda x, a: sde.StudentT(x, a, 3), lambda x, a: stats.t(3, x, a)),
}
KINDS = [
    ("well", "steady", "plain"),
    ("well", "steady", "counts"),
    ("well", "varying", "heavy tails"),
    ("reverting", "steady", "square"),
    ("reverting", "steady", "plateau"),
    ("reverting", "varying", "plain"),
    ("reverting", "varying", "counts"),
    ("saturating", "steady", "heavy tails"),
    ("saturating", "steady", "square"),
    ("saturating", "varying", "plateau"),
]
RANGES = {"k": (0.4, 1.5), "s": (0.4, 1.0), "a": (0.06, 0.6), "omega_c": (0.1, 0.4)}  # drawn on the log scale


def _second_and_first_differences(points, spacing):
    """Of order six, for a function that vanishes beyond the grid."""
    second = linalg.toeplitz(np.pad([-49 / 18, 3 / 2, -3 / 20, 1 / 90], (0, points - 4)))
    ahead = np.pad([0, 3 / 4, -3 / 20, 1 / 60], (0, points - 4))
    return second / spacing**2, linalg.toeplitz(-ahead, ahead) / spacing


def _flushed(values):
    """Products that underflow are slow."""
    return np.where(abs(values) < 1e-60, 0, values)


@dataclass(frozen=True)
class Problem:
    """One state that starts at x0, with a normal effect on the constant c in its drift."""

    kind: tuple
    theta: dict
    ticks: np.ndarray  # the observations' times, in multiples of `unit`
    unit: float

    def coefficients(self, x, z):
        p = SimpleNamespace(**self.theta | {"c": self.theta["c"] + self.theta["omega_c"] * z})
        return DRIFTS[self.kind[0]](x, p), NOISES[self.kind[1]](x, p)

    def seen(self, x):
        return OBSERVATIONS[self.kind[2]][1](x, self.theta["a"])

    def simulate(self, subjects, rng, substeps=200):
        """The states, by subject and observation."""
        x, z, h = np.full(subjects, self.theta["x0"]), rng.normal(size=subjects), self.unit / substeps
        path = []
        for _ in range(self.ticks[-1] * substeps):
            drift, noise = self.coefficients(x, z)
            x = x + drift * h + noise * np.sqrt(h) * rng.normal(size=subjects)
            path.append(x)
        return np.array(path)[self.ticks * substeps - 1].T

    def log_likelihood(self, y, ends, points=257, effects=23):
        """Of y (subject, observation), on a grid between the `ends` that has x0 as one of its points."""
        spacing = (ends[1] - ends[0]) / (points - 1)
        start = round((self.theta["x0"] - ends[0]) / spacing)
        x = self.theta["x0"] + spacing * (np.arange(points) - start)
        second, first = _second_and_first_differences(points, spacing)
        seen = self.seen(x[:, None, None])
        density = _flushed(seen.pmf(y) if self.kind[2] == "counts" else seen.pdf(y))
        zs = np.linspace(-5.25, 5.25, effects)
        total = np.zeros(len(y))
        for z in zs:
            drift, noise = self.coefficients(x, z)
            move = _flushed(linalg.expm(self.unit * (second * noise**2 / 2 - first * drift)))
            mass = np.outer(np.arange(points) == start, np.ones(len(y)))
            for j, gap in enumerate(np.diff(self.ticks, prepend=0)):
                for _ in range(gap):
                    mass = move @ mass
                mass *= density[..., j]
            total += mass.sum(axis=0) * stats.norm.pdf(z) * (zs[1] - zs[0])
        return np.log(total).sum()

    def ends(self, states):
        """Wide enough for the paths that made the data, and for their mirror images."""
        reach = abs(states).max() + 4 * self.theta["s"] * np.sqrt(self.unit)
        reach = min(reach, 3.5) if self.kind[0] == "well" else reach
        return -reach, reach


@functools.cache
def model_of(kind, count):
    """For two problems the states are U = x1 + u x2 and V = x2 + v x1, so each moves the other and shares its noise."""
    drift, noise, (observe, _) = DRIFTS[kind[0]], NOISES[kind[1]], OBSERVATIONS[kind[2]]
    parts = range(1, count + 1)

    def own(p, j):
        return SimpleNamespace(**{name: getattr(p, f"{name}{j}") for name in "cksa"})

    def unmixed(x, p):
        if count == 1:
            return {1: x.U}
        return {1: (x.U - p.u * x.V) / (1 - p.u * p.v), 2: (x.V - p.v * x.U) / (1 - p.u * p.v)}

    def weights(p):
        return {"U": {1: 1}} if count == 1 else {"U": {1: 1, 2: p.u}, "V": {1: p.v, 2: 1}}

    def mixed(p, value):
        return {state: sum(weight * value(j) for j, weight in row.items()) for state, row in weights(p).items()}

    def diffusion(x, p, t):
        noises = {j: noise(unmixed(x, p)[j], own(p, j)) for j in parts}
        return {state: {f"w{j}": weight * noises[j] for j, weight in row.items()} for state, row in weights(p).items()}

    parameters = {f"{name}{j}": sde.positive(1) for name in "ksa" for j in parts}
    parameters |= {f"{name}{j}": sde.real(0) for name in ("c", "x0") for j in parts}
    return sde.Model(
        states=["U", "V"][:count],
        drift=lambda x, p, t: mixed(p, lambda j: drift(unmixed(x, p)[j], own(p, j))),
        diffusion=diffusion,
        initial=lambda p: mixed(p, lambda j: getattr(p, f"x0{j}")),
        observe=lambda x, p, t: {j: observe(unmixed(x, p)[j], own(p, j).a) for j in parts},
        parameters=parameters | ({"u": sde.real(0), "v": sde.real(0)} if count == 2 else {}),
        effects={f"c{j}": sde.Effect(1) for j in parts},
    )


class Case:
    """Consecutive seeds go through the kinds, each with one state and with two.

    `size` multiplies both the subjects and each one's observations.
    """

    def __init__(self, seed, size=1):
        rng = np.random.default_rng(seed)
        kind, count = KINDS[seed // 2 % len(KINDS)], 1 + seed % 2
        subjects, unit = size * rng.integers(4, 11), rng.uniform(0.3, 0.8)
        ticks = np.cumsum(rng.integers(1, 3, size=size * rng.integers(4, 9)))
        self.label = f"{', '.join(kind)}, {count} state{'s' * (count - 1)}"
        self.model = model_of(kind, count)
        self.theta = dict(
            zip("uv", rng.uniform(0.3, 0.8, 2) * rng.choice([-1, 1], 2), strict=True) if count == 2 else {}
        )
        self.problems, tables = [], []
        for j in range(1, count + 1):
            theta = {name: np.exp(rng.uniform(*np.log(ends))) for name, ends in RANGES.items()}
            problem = Problem(kind, theta | {"c": rng.uniform(-0.2, 0.2), "x0": rng.uniform(-1, 1)}, ticks, unit)
            states = problem.simulate(subjects, rng)
            y = problem.seen(states).rvs(random_state=rng)
            self.problems.append((problem, y, problem.ends(states)))
            self.theta |= {f"{name}{j}": value for name, value in problem.theta.items()}
            ids, times = np.meshgrid(np.arange(subjects), unit * ticks, indexing="ij")
            tables.append(pd.DataFrame({"ID": ids.ravel(), "TIME": times.ravel(), "DVID": j, "DV": y.ravel()}))
        self.data = sde.read_data(pd.concat(tables).sort_values(["ID", "TIME"]))

    def exact(self, **resolution):
        return sum(problem.log_likelihood(y, ends, **resolution) for problem, y, ends in self.problems)
