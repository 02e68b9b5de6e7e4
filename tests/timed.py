"""Random equations with pulses, periods, switches, singular starts and stiffness, and SciPy's Radau as their reference.

The reference shares nothing with sdepf but the formulas. It is told where each input's features lie.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import integrate, special, stats

import sdepf as sde

TIMES = np.array([1, 2, 3.5, 5])
DOSE, MOVE = 1.0, 0.1  # into the first state at time 0; the SD of an effect on the place of a feature
NAMES = ("at", "width", "period", "shape", "slow", "fast", "a", "s")
SYMMETRIC = np.array([[2, 3], [3, 4]])  # where the covariance lies among the reference's states


class Input(NamedTuple):
    rate: object  # (p, t), with an integral near 1
    features: object  # (p): the times at which the reference starts afresh
    singular_at: object = None  # (p)


def _around(centre, width):
    return centre + width * np.arange(-30, 31, 1.5)


def _periods(p, *shares):
    return (p.at + p.period * (np.arange(-400, 400)[:, None] + shares)).ravel()


def _since(p, t):
    return np.where(t > p.at, t - p.at, 1)


INPUTS = {
    "box": Input(
        lambda p, t: np.where((t > p.at) & (t < p.at + p.width), 1 / p.width, 0), lambda p: [p.at, p.at + p.width]
    ),
    "tent": Input(
        lambda p, t: np.maximum(1 - abs(t - p.at) / p.width, 0) / p.width, lambda p: p.at + p.width * np.arange(-1, 2)
    ),
    "bell": Input(
        lambda p, t: 0.1 * t + 0.4 * np.exp(-0.5 * ((t - p.at) / p.width) ** 2) / p.width,
        lambda p: _around(p.at, p.width),
    ),
    "two logistics": Input(
        lambda p, t: (special.expit((t - p.at) / p.width) - special.expit((t - p.at) / p.width - 3)) / (3 * p.width),
        lambda p: _around(p.at, p.width),
    ),
    "transit": Input(
        lambda p, t: (t / p.width) ** 9 * np.exp(-t / p.width) / (362880 * p.width),
        lambda p: _around(40 * p.width, p.width),
    ),
    "wave": Input(lambda p, t: 0.2 + 0.2 * np.cos(2 * np.pi * (t - p.at) / p.period), lambda p: _periods(p, 0)),
    "crests": Input(
        lambda p, t: np.where(np.cos(2 * np.pi * (t - p.at) / p.period) > np.cos(0.1 * np.pi), 2, 0),
        lambda p: _periods(p, -0.05, 0.05),
    ),
    "windows": Input(
        lambda p, t: (np.mod(t - p.at, p.period) < p.width * p.period) * (1 + np.floor(t)) / (15 * p.width),
        lambda p: [*_periods(p, 0, p.width), *range(5)],
    ),
    "singular": Input(lambda p, t: p.shape * t ** (p.shape - 1), lambda p: [], lambda p: 0),
    "singular later": Input(
        lambda p, t: np.where(t > p.at, p.shape * _since(p, t) ** (p.shape - 1), 0), lambda p: [p.at], lambda p: p.at
    ),
}


def _binding(u, v, p, rate):
    bound = p.fast * (u * (1 - v) - 0.1 * v)
    return rate - p.slow * u - bound, bound - 0.3 * v


DRIFTS = {
    "exchange": lambda u, v, p, rate: (rate - p.slow * u - p.fast * (u - 2 * v), p.fast * (u - 2 * v)),
    "transfer": lambda u, v, p, rate: (-rate * u, rate * u - p.slow * v),
    "saturating": lambda u, v, p, rate: (rate - p.fast * u, p.fast * u - p.slow * v / (0.3 + v)),
    "binding": _binding,
    "threshold": lambda u, v, p, rate: (rate - p.slow * u * np.where(v > 0.2, 2, 1), p.slow * u),
}
LINEAR = ("exchange", "transfer")


def _noise(p, t):
    """On the first state; under a fast exchange, half of its variance is gone at once."""
    return p.s * (1 + 0.5 * np.sin(t))


@functools.cache
def _model(kind, drift, noise, moves):
    def noises(x, p, t):
        return (
            {"u": _noise(p, t)} if noise == "slow" else {"u": {"w": p.s * p.fast**0.5}, "v": {"w": -p.s * p.fast**0.5}}
        )

    return sde.Model(
        ["u", "v"],
        drift=lambda x, p, t: dict(zip("uv", DRIFTS[drift](x.u, x.v, p, INPUTS[kind].rate(p, t)), strict=True)),
        diffusion=noises if noise else None,
        initial=lambda p: {"u": DOSE},
        observe=lambda x, p, t: sde.Normal(x.v, p.a),
        parameters={name: sde.real(1) if name == "at" else sde.positive(1) for name in NAMES},
        effects={"at": sde.Effect(MOVE)} if moves else {},
    )


class Case:
    """Half have an effect that moves the features, under three Gauss-Hermite nodes so that the reference can follow."""

    def __init__(self, seed, noisy=False):
        rng = np.random.default_rng([seed, noisy])
        self.kind, self.drift = rng.choice(list(INPUTS)), rng.choice(LINEAR if noisy else list(DRIFTS))
        self.noise = noisy and ("fast" if self.drift == "exchange" and rng.random() < 0.5 else "slow")
        self.moves = bool(rng.random() < 0.5) and self.kind not in ("transit", "singular")
        width, period, slow, fast = 10 ** rng.uniform([-4, -1.3, -0.7, 0], [-1, 0.3, 0.3, 8])
        shape = rng.uniform(0.3 if self.kind == "singular" else 0.5, 0.9)
        self.theta = dict(
            zip(NAMES, (rng.uniform(0.4, 3), width, period, shape, slow, slow * fast, 0.02, 0.1), strict=True)
        )
        self.model = _model(self.kind, self.drift, self.noise, self.moves)
        self.outer = sde.outer.GaussHermite(3) if self.moves else None
        self.states = self._solve(0, None)[0]
        self.y = self.states[:, 1] + rng.normal(size=len(TIMES)) * (0.06 if noisy else 0.02)
        self.data = sde.read_data(pd.DataFrame({"ID": 1, "TIME": TIMES, "DV": self.y}))

    def __repr__(self):
        return f"{self.kind}, {self.drift}, noise {self.noise}, moves {self.moves}, fast {self.theta['fast']:.0e}"

    def log_likelihood(self):
        nodes, weights = (np.array([-1, 0, 1]) * 3**0.5, [1 / 6, 2 / 3, 1 / 6]) if self.moves else ([0], [1])
        return special.logsumexp([self._solve(MOVE * node, self.y)[1] for node in nodes], b=weights)

    def _solve(self, shift, y):
        """The means at `TIMES`, and the log-likelihood of `y` by the equations of the mean and the covariance."""
        p, source = pd.Series(self.theta | {"at": self.theta["at"] + shift}), INPUTS[self.kind]
        p = NamedTuple("Parameters", [(name, float) for name in NAMES])(*p)
        edges = np.unique([0, *TIMES, *(each for each in source.features(p) if 0 < each < TIMES[-1])])
        state, means, log_lik = np.array([DOSE, 0, 0, 0, 0][: 5 if self.noise else 2]), [], 0.0
        for begin, end in itertools.pairwise(edges):
            state = self._across(begin, end, state, p, source)
            if end in TIMES:
                means.append(state[:2])
            if end in TIMES and y is not None:
                covariance = state[SYMMETRIC] if self.noise else np.zeros((2, 2))
                variance, residual = covariance[1, 1] + p.a**2, y[len(means) - 1] - state[1]
                log_lik += stats.norm.logpdf(residual, 0, variance**0.5)
                gain = covariance[1] / variance
                covariance = covariance - np.outer(gain, gain) * variance
                state = np.append(state[:2] + gain * residual, covariance[np.triu_indices(2)])[: len(state)]
        return np.array(means), log_lik

    def _across(self, begin, end, state, p, source):
        """After a singular start, the time runs as a power of the variable of integration."""
        is_singular = source.singular_at and source.singular_at(p) == begin
        hair = 1e-9 * (end - begin) + 1e-14

        def slopes(tau, state):
            age = max(tau, 1e-30) ** (1 / p.shape) if is_singular else tau
            t = np.clip(begin + age, begin + hair, end - hair)
            rate = p.shape * age ** (p.shape - 1) if is_singular else source.rate(p, t)
            change = np.array(DRIFTS[self.drift](*state[:2], p, rate))
            if self.noise:
                a = np.array([DRIFTS[self.drift](*each, p, rate) for each in np.eye(2)]) - DRIFTS[self.drift](
                    0, 0, p, rate
                )
                g = [_noise(p, t), 0] if self.noise == "slow" else p.s * p.fast**0.5 * np.array([1, -1])
                moved = a.T @ state[SYMMETRIC]
                change = np.append(change, (moved + moved.T + np.outer(g, g))[np.triu_indices(2)])
            return change / rate if is_singular else change

        def linear_part(tau, state):
            return np.transpose([slopes(tau, each) - slopes(tau, 0 * each) for each in np.eye(len(state))])

        span = (end - begin) ** (p.shape if is_singular else 1)
        solution = integrate.solve_ivp(
            slopes, (0, span), state, "Radau", rtol=1e-8, atol=1e-12, jac=linear_part if self.noise else None
        )
        assert solution.success, solution.message
        return solution.y[:, -1]
