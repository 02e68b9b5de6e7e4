"""What the peers share. Each is run as ``python run_NAME.py logistic|pk|sir DATA.csv``, like the C yardstick."""

import sys
import time

import numpy as np

DT, PARTICLES = 0.05, 1024
WORKLOAD = sys.argv[1]
_, TIMES, DV = np.loadtxt(sys.argv[2], delimiter=",", skiprows=1, unpack=True)
GAPS = np.diff(TIMES, prepend=0)
STEPS = np.ceil(GAPS / DT * (1 - 1e-9)).astype(int)
START, SD = ((0.5,), 0.4) if WORKLOAD == "logistic" else ((0.0, 320.0, 0.0), 0.5)


def step(x, z, h, exp):
    """One Euler step of the states `x`, in any array library. The first state is the one observed."""
    if WORKLOAD == "logistic":
        return (x[0] * (1 + 0.8 * h - 0.08 * h * x[0] + 0.15 * h**0.5 * z),)
    seen, depot, wander = x
    change = (1.5 / 32 * h) * depot - (2.8 / 32 * h) * exp(wander) * seen
    return seen + change, depot * (1 - 1.5 * h), wander * (1 - 0.5 * h) + 0.3 * h**0.5 * z


def report(*settings):
    """Time each setting, a function from a seed to log-likelihoods, and print the fastest."""
    results = []
    for run in settings:
        values, best = [], np.inf
        run(0)
        for seed in range(1, 13):
            began = time.perf_counter()
            batch = np.ravel(run(seed))
            best = min(best, (time.perf_counter() - began) / len(batch))
            values.extend(batch)
        results.append((best * 1e9 / (STEPS.sum() * PARTICLES), np.mean(values), np.std(values, ddof=1)))
    print(*min(results))
