"""Do default fits of random nonlinear models reach the exact maximum, from starts that are off by a factor of 2?

python -m benchmarks.maxima [--first 0] [--models 50] [--ridges] [--size 1] [--processes 1] [--time-limit S]
                            [--rows FILE.csv]

Many of these tiny data sets have no maximum to speak of. They are sorted before any fit, by Newton's method on the
forward equation from the true values: it must end at a maximum, with each rate above its own standard error. The first
data sets that pass are fitted, or with `--ridges` the first that do not.

The exact maximum is the one that Newton's method on the forward equation reaches from the fit. The SDs, which can be 0,
are compared as variances. Initial states and the mixing of two states are known, so there are 5 or 10 parameters.
`--size` multiplies both the subjects and their observations.
"""

import argparse
import functools
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import sdepf as sde
from tests.maxima import NAMES, POWERS, maximum_near
from tests.nonlinear import KINDS, Case


def fit_of(case, seed, **options):
    free = [f"{name}{j + 1}" for j in range(len(case.problems)) for name in NAMES]
    factors = np.random.default_rng(seed).choice([0.5, 2], len(free))
    start = case.theta | {name: case.theta[name] * factor for name, factor in zip(free, factors, strict=True)}
    return sde.fit(sde.Likelihood(case.model, case.data, threads=1), start, set(start) - set(free), seed, **options)


def is_determined(exact):
    return exact.found and exact.se[0] < exact.at[0]


def has_maximum(seed, size):
    case = Case(seed, size)
    truths = ([problem.theta[name] for name in NAMES] for problem, *_ in case.problems)
    return all(is_determined(maximum_near(*each, truth)) for each, truth in zip(case.problems, truths, strict=True))


def maxima_near(case, fit):
    """By problem: the estimates and their standard errors in the reference's coordinates, and its maximum."""
    for j, problem in enumerate(case.problems, 1):
        values, se = (each[[f"{name}{j}" for name in NAMES]].to_numpy() for each in (fit.estimates, fit.se))
        yield values**POWERS, se * POWERS * values ** (POWERS - 1), maximum_near(*problem, values)


def errors_of(case, fit):
    """By parameter: its distance from the exact maximum in standard errors, and its standard error over the exact.

    Last comes the log-likelihood that it falls short by.
    """
    distances, ratios, gap = [], [], 0
    for at, se, exact in maxima_near(case, fit):
        distances += list(abs(at - exact.at) / exact.se + (0 if exact.found else np.nan))
        ratios += list(np.where(exact.inside, se / exact.se, np.nan))
        gap += exact.gain
    return np.array(distances), np.array(ratios), gap


def measure(seed, size, time_limit):
    case, began = Case(seed, size), time.process_time()
    row = {"seed": seed, "kind": case.label, "converged": False}
    try:
        fit = fit_of(case, seed, time_limit=time_limit, progress=False)
    except sde.ToleranceError as error:
        return row | {"why": str(error)}
    row |= {"converged": fit.converged, "seconds": time.process_time() - began, "why": "".join(fit.warnings[:1])}
    distances, ratios, row["gap"] = errors_of(case, fit)
    row |= {"off": distances.max(), "low": np.fmin.reduce(ratios), "high": np.fmax.reduce(ratios)}
    print(*(f"{v:.2f}" if isinstance(v, float) else str(v)[:110] for v in row.values()), sep=" | ", flush=True)
    return row


def report(rows):
    rows = rows.reindex(columns=["converged", "why", "seconds", "gap", "off", "low", "high"])
    converged, others = rows[rows["converged"]], rows[~rows["converged"]]
    done, gaps, seconds = converged.dropna(subset="off"), converged["gap"], rows["seconds"]
    print(f"Not converged: {len(others)} of {len(rows)}; timed out: {others['why'].str.contains('time_limit').sum()}")
    print(f"Of those, the reference finds no maximum: {others['off'].isna().sum()}")
    print(f"Or they are within 0.25 standard errors of one all the same: {(others['off'] <= 0.25).sum()}")
    print(f"Converged where the reference finds no maximum: {len(converged) - len(done)}")
    print(f"Within 0.25 standard errors: {(done['off'] <= 0.25).sum()}; over 0.5 off: {(done['off'] > 0.5).sum()}")
    print(f"With a standard error under half the exact: {(done['low'] < 0.5).sum()}")
    print(f"With one over 1.5 times the exact: {(done['high'] > 1.5).sum()}")
    print(f"Distance: median {done['off'].median():.2f}, worst {done['off'].max():.2f}")
    print(f"Log-likelihood under the maximum: median {gaps.median():.2f}, worst {gaps.max():.2f}")
    print(f"CPU seconds, any compiling included: median {seconds.median():.0f}, most {seconds.max():.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--models", type=int, default=50)
    parser.add_argument("--ridges", action="store_true")
    parser.add_argument("--size", type=int, default=1)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--time-limit", type=float)
    parser.add_argument("--rows")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.processes) as pool:
        seeds, first = [], options.first
        while len(seeds) < options.models:
            drawn = range(first, first := first + options.models - len(seeds))
            verdicts = pool.map(functools.partial(has_maximum, size=options.size), drawn)
            seeds += [seed for seed, verdict in zip(drawn, verdicts, strict=True) if verdict != options.ridges]
        print(f"These {len(seeds)} are out of {first - options.first} drawn.", flush=True)
        seeds.sort(key=lambda seed: seed % (2 * len(KINDS)))  # so that a process compiles few models
        rows = pd.DataFrame(
            pool.map(functools.partial(measure, size=options.size, time_limit=options.time_limit), seeds)
        )
    if options.rows:
        rows.to_csv(options.rows, index=False)
    report(rows)


if __name__ == "__main__":
    main()
