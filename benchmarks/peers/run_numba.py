"""The loop that one would first write in Numba, with NumPy's generator."""

import numpy as np
from common import DV, GAPS, PARTICLES, SD, START, STEPS, WORKLOAD, report
from numba import njit

IS_PK = WORKLOAD == "pk"


@njit(fastmath=True)
def bootstrap(rng, x):
    value = 0.0
    for j in range(len(DV)):
        h = GAPS[j] / STEPS[j]
        for _ in range(STEPS[j]):
            for i in range(PARTICLES):
                shock = np.sqrt(h) * rng.standard_normal()
                if IS_PK:
                    x[0, i] += (1.5 * x[1, i] - 2.8 * np.exp(x[2, i]) * x[0, i]) * (h / 32)
                    x[1, i] *= 1 - 1.5 * h
                    x[2, i] += -0.5 * x[2, i] * h + 0.3 * shock
                else:
                    x[0, i] *= 1 + 0.8 * (1 - 0.1 * x[0, i]) * h + 0.15 * shock
        weights = np.cumsum(np.exp(-0.5 * ((DV[j] - x[0]) / SD) ** 2))
        value += np.log(weights[-1] / PARTICLES / SD / np.sqrt(2 * np.pi))
        x[:] = x[:, np.searchsorted(weights, (np.arange(PARTICLES) + rng.random()) * weights[-1] / PARTICLES)]
    return value


def run(seed):
    rng = np.random.default_rng(seed)
    return [bootstrap(rng, np.repeat(np.array(START)[:, None], PARTICLES, axis=1)) for _ in range(8)]


report(run)
