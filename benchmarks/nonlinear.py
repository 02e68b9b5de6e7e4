"""Are the defaults right, and cheap, on random nonlinear models? Against the forward equation, and named Bootstraps.

python -m benchmarks.nonlinear [--first 0] [--models 200] [--processes 1] [--no-rivals] [--rows FILE.csv]

Times are CPU seconds on one thread, once compiled. Each rival is given the steps that the defaults found, has its
nodes chosen for it, and is stopped once it is sure to be slower than the defaults.
"""

import argparse
import contextlib
import functools
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from tqdm import tqdm

import sdepf as sde
from sdepf.inner import Bootstrap, Guided
from tests.nonlinear import KINDS, Case

RIVALS = [128, 1024, 8192]  # particles
COMPILED = set()


def timed(call):
    began = time.process_time()
    return call(), time.process_time() - began


def compile_for(case):
    if case.label not in COMPILED:
        for inner in (Bootstrap(8, 0.1, "rk4"), Guided(8, 0.1, "rk4"), Guided(8, 0.1, "rk4", defended=True)):
            sde.Likelihood(case.model, case.data, inner, sde.outer.Sobol(32), threads=1).marginal(case.theta, 0)
        with contextlib.suppress(sde.ToleranceError):  # the trials have kernels of their own
            sde.Likelihood(case.model, case.data, threads=1).marginal(case.theta, 0)
        COMPILED.add(case.label)


def steps_per_second(case, inner):
    lik = sde.Likelihood(case.model, case.data, inner.with_particles(1024), sde.outer.MonteCarlo(16), threads=1)
    result, seconds = timed(lambda: lik.marginal(case.theta, 0))
    return result.cost / seconds


def measure(seed, rivals):
    case = Case(seed)
    compile_for(case)
    exact = case.exact()
    row = {"seed": seed, "kind": case.label, "rival": np.inf, "rival_alone": np.inf}
    try:
        lik = sde.Likelihood(case.model, case.data, threads=1)
        result, seconds = timed(lambda: lik.marginal(case.theta, seed))
    except sde.ToleranceError as error:
        return row | {"refusal": str(error)}
    row |= {"error": result.value - exact, "se": result.se, "step_bias": result.step_bias, "seconds": seconds}
    for particles in rivals:
        inner = result.settings["inner"].map(lambda each, size=particles: Bootstrap(size, *each.step_arguments))
        limit = 2 * steps_per_second(case, inner.iloc[0]) * min(seconds, row["rival"])
        with contextlib.suppress(sde.ToleranceError):
            lik = sde.Likelihood(case.model, case.data, inner, threads=1, cost_limit=limit)
            _, choosing = timed(functools.partial(lik.plan, lik.study.theta(case.theta)))
            found, running = timed(functools.partial(lik.marginal, case.theta, seed))
            if abs(found.value - exact) < 5 * found.se + result.step_bias and found.se <= max(result.se, lik.tolerance):
                row["rival"] = min(row["rival"], choosing + running)
                row["rival_alone"] = min(row["rival_alone"], running)
    return row


def report(rows):
    done = rows.dropna(subset="error")
    off = ((done["error"].abs() - done["step_bias"]) / done["se"]).clip(lower=0)
    print(f"{len(rows)} models, {len(rows) - len(done)} refused")
    print(f"Beyond the step bias: {(off <= 2).mean():.1%} within 2 standard errors, and the worst {off.max():.1f} off")
    print(f"Without it: {(done['error'].abs() <= 2 * done['se']).mean():.1%} within 2")
    print(f"Error over standard error: mean {(z := done['error'] / done['se']).mean():.2f}, SD {z.std():.2f}")
    print(f"Standard error: median {done['se'].median():.3f}, {(done['se'] > 0.1).mean():.1%} above the tolerance")
    print(f"Seconds: median {done['seconds'].median():.2f}, most {done['seconds'].max():.1f}")
    for column, name in (("rival", "trials included"), ("rival_alone", "given its settings for nothing")):
        ratio = done["seconds"] / done[column]
        print(f"Time over the best Bootstrap's, {name}: median {ratio.median():.2f}, worst {ratio.max():.1f}")
    print(f"No Bootstrap reached the tolerance in time, which counts as 0, on {np.isinf(done['rival']).sum()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--rows")
    options = parser.parse_args()
    seeds = sorted(range(options.first, options.first + options.models), key=lambda seed: seed % (2 * len(KINDS)))
    one = functools.partial(measure, rivals=[] if options.no_rivals else RIVALS)
    with ProcessPoolExecutor(options.processes) as pool:
        rows = pd.DataFrame(tqdm(pool.map(one, seeds), total=len(seeds), disable=None))
    if options.rows:
        rows.to_csv(options.rows, index=False)
    report(rows)


if __name__ == "__main__":
    main()
