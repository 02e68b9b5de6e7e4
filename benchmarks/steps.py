"""The default steps on random equations with pulses, periods, switches, singular starts and stiffness.

python -m benchmarks.steps --models 200 --first 0
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import sdepf as sde
from tests.timed import Case

SMALLEST = 1e-6  # of a state's largest value: below this, its error counts as a share of that


def measure(task: tuple[int, bool]) -> dict:
    case = Case(*task)
    row = {"seed": task[0], "noisy": task[1], "case": repr(case)}
    with warnings.catch_warnings(record=True) as caught:
        if not case.noise:
            theta = case.theta | ({"omega_at": 0} if case.moves else {})
            states = sde.simulate(case.model, case.data, theta, seed=1, threads=1)[["u", "v"]].to_numpy()
            sizes = np.maximum(abs(case.states), SMALLEST * abs(case.states).max())
            row["simulated"] = np.nan_to_num(abs(states - case.states) / sizes, nan=np.inf).max()
        row["warnings"] = len(caught)
    began = time.process_time()
    try:
        found = sde.Likelihood(case.model, case.data, outer=case.outer, threads=1).marginal(case.theta, seed=1)
    except sde.ToleranceError as error:
        return row | {"refused": str(error)}
    row |= {"seconds": time.process_time() - began, "scheme": found.settings["inner"].iloc[0].scheme}
    return row | {"off": found.value - case.log_likelihood(), "step_bias": found.step_bias}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200, help="without noise; half as many more have it")
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--rows", help="a CSV file for the row of each model")
    given = parser.parse_args()
    tasks = [(given.first + k, noisy) for noisy in (False, True) for k in range(given.models // (1 + noisy))]
    with ProcessPoolExecutor(given.processes) as pool:
        rows = pd.DataFrame(pool.map(measure, tasks))
    if given.rows:
        rows.to_csv(given.rows, index=False)
    rows["beyond"] = (rows["off"].abs() - rows["step_bias"]).fillna(np.inf)
    for noisy, part in rows.groupby("noisy"):
        print(f"{len(part)} equations {'with' if noisy else 'without'} noise: {part['off'].isna().sum()} refused")
        if not noisy:
            errors = part["simulated"]
            print(f"  simulate: {(errors > 1e-5).sum()} off by over 1e-5; the worst by {errors.max():.1e}")
        beyond = part["beyond"]
        print(f"  likelihood: {(beyond > 1e-3).sum()} beyond step_bias + 0.001; the worst excess is {beyond.max():.1e}")
        print(f"  schemes: {part['scheme'].value_counts().to_dict()}")


if __name__ == "__main__":
    main()
