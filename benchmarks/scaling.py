"""Time and memory against the size of the problem, and the cost of compiling.

python -m benchmarks.scaling
"""

import multiprocessing
import os
import resource
import tempfile
import time

import numpy as np

import sdepf as sde
from sdepf.inner import Bootstrap, Guided
from tests import models

from .speed import timed


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def design(subjects, observations):
    times, ids = (np.tile(np.arange(1.0, observations + 1), subjects), np.repeat(np.arange(subjects), observations))
    return models.table(times, np.nan, ids)


def at_size(inner, subjects, observations):
    """Microseconds per observation, and the process's peak memory in MB."""
    model = models.logistic(r=0.2, K=0.3)
    data = sde.read_data(sde.simulate(model, design(subjects, observations), dt=0.1, seed=1))
    seconds, _ = timed(sde.Likelihood(model, data, inner, sde.outer.Sobol(128)), repeats=3)
    return seconds * 1e6 / (subjects * observations), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def chain(size):
    """Compartments in a row with saturating flows, noise in each, and eight effects."""
    states, rates = [f"x{i}" for i in range(size)], [f"k{i}" for i in range(8)]

    def drift(x, p, t):
        flows = [0, *(p[rates[i % 8]] * x[name] / (1 + 0.1 * x[name]) for i, name in enumerate(states))]
        return {name: flows[i] - flows[i + 1] for i, name in enumerate(states)}

    return sde.Model(
        states=states,
        drift=drift,
        diffusion=lambda x, p, t: dict.fromkeys(states, p.s),
        initial=lambda p: {"x0": 5},
        observe=lambda x, p, t: sde.Normal(x.x3 + x.x6 + x.x9, p.a),
        parameters={name: sde.positive(1 + 0.1 * i) for i, name in enumerate(rates)} | {"s": 0.05, "a": 0.1},
        effects=dict.fromkeys(rates, sde.Effect(0.25)),
    )


def compiling(name, *settings):
    """The first call's time beyond the second's, the second's, and its result; each tunes from scratch."""
    if isinstance(name, int):
        model, data = chain(name), sde.read_data(sde.simulate(chain(name), design(12, 12), dt=0.01, seed=1))
    else:
        model, data = models.case(name)
    times = []
    for _ in range(2):
        began = time.perf_counter()
        result = sde.Likelihood(model, data, *settings).marginal(seed=1)
        times.append(time.perf_counter() - began)
    return f"{times[0] - times[1]:.1f} s to compile or load, {times[1]:.2f} s to run; se {result.se:.3f}"


def main():
    for inner in (Bootstrap(32, 0.1), Guided(2, 0.1)):
        for sizes in ([(1000, 12), (3000, 12), (10_000, 12)], [(16, 500), (16, 1500), (16, 5000)]):
            results = [in_new_process(at_size, inner, *size) for size in sizes]
            for (subjects, observations), (each, memory) in zip(sizes, results, strict=True):
                print(
                    f"{type(inner).__name__:9} {subjects:6} subjects x {observations:4}: "
                    f"{each / results[1][0]:.2f} x the middle size's time per observation, {memory:.0f} MB"
                )

    with tempfile.TemporaryDirectory() as cache:
        named, os.environ["SDEPF_CACHE_DIR"] = (Bootstrap(32, 1.0, "heun"), sde.outer.Sobol(128)), cache
        print("First use ever:          ", in_new_process(compiling, "ovary_ou_noise", *named))
        print("New model, Bootstrap:    ", in_new_process(compiling, "soybean_gompertz", *named))
        print("New model, defaults:     ", in_new_process(compiling, "soybean_gompertz"))
        print("Second run of the script:", in_new_process(compiling, "soybean_gompertz"))
        print("First large model ever:  ", in_new_process(compiling, 11))
        print("10 states, 8 effects:    ", in_new_process(compiling, 10))


if __name__ == "__main__":
    main()
