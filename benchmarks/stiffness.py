"""A stiff model against SciPy's LSODA, and a fit at steady state against the same fit after one dose.

python -m benchmarks.stiffness
"""

import functools
import time

import numpy as np
import pandas as pd
from scipy import integrate

import sdepf as sde
from tests import models

SUBJECTS, DAYS, DOSES = 200, [0.04, 0.25, 1, 2, 4, 7, 14, 21, 28, 42], [50, 150, 500, 1500]
SMALLEST = 1e-6  # of a state's largest value: below this, its error counts as a share of that


def seconds(call):
    """Of a second call, so that nothing is compiled."""
    call()
    began = time.process_time()
    return call(), time.process_time() - began


def by_lsoda(subjects, tolerance):
    def solve(p):
        def drift(_, x):
            return models.antibody_drift(*x, p)

        start = [p.AMT, p.R0, 0]
        return integrate.odeint(
            drift, start, [0, *DAYS], rtol=tolerance, atol=tolerance * 1e-6, tfirst=True, mxstep=10**5
        )[1:]

    return np.array([solve(p) for p in subjects.itertuples()])


def against_lsoda():
    """Each subject has its own dose and parameters, as covariates, so that both solve the same equations."""
    effects = np.exp(np.random.default_rng(1).normal(size=(SUBJECTS, 3)) * [0.3, 0.2, 0.3])
    subjects = pd.DataFrame(effects * [0.2, 3, 2], columns=["CL", "V", "R0"]).assign(AMT=np.resize(DOSES, SUBJECTS))
    rows = subjects.reset_index(names="ID").merge(pd.DataFrame({"TIME": [0, *DAYS]}), how="cross")
    data = sde.read_data(rows.assign(AMT=rows["AMT"] * (rows["TIME"] == 0), DV=np.nan))
    model, exact = models.antibody(), by_lsoda(subjects, 1e-12)

    def error(states):
        sizes = np.maximum(abs(exact), SMALLEST * abs(exact).max(axis=1, keepdims=True))
        return (abs(states.reshape(exact.shape) - exact) / sizes).max()

    simulated, ours = seconds(lambda: sde.simulate(model, data, seed=1, threads=1))
    reached = error(simulated[list(model.states)].to_numpy())
    varied = models.antibody(CL=0.2, V=3, R0=2, effects={"CL": 0.3, "V": 0.2, "R0": 0.3})
    one_design = sde.read_data(
        rows[["ID", "TIME"]].assign(AMT=data.records["AMT"].to_numpy(), DV=np.nan).query("ID < 4")
    )
    _, together = seconds(lambda: sde.simulate(varied, one_design, replicates=SUBJECTS // 4, seed=1, threads=1))
    print(f"sdepf, as replicates of four designs: {together / SUBJECTS * 1e3:.2f} ms a subject")
    print(f"sdepf: {ours / SUBJECTS * 1e3:.2f} ms a subject, worst error {reached:.1e}")
    for tolerance in 10.0 ** -np.arange(5, 12):
        states, theirs = seconds(lambda tolerance=tolerance: by_lsoda(subjects, tolerance))
        ratios = f"{theirs / ours:.1f} and {theirs / together:.1f} times as long"
        print(f"LSODA at {tolerance:.0e}: {ratios}, worst error {error(states):.1e}")
        if error(states) <= reached:
            return


def fit_to(model, data, seed):
    return sde.fit(sde.Likelihood(model, data, threads=1), seed=seed, progress=False)


def at_steady_state(studies=5):
    """Each fit has a likelihood of its own, so that it chooses all its settings."""
    model, times = models.saturable(), np.zeros((studies, 2))
    for seed, steady in np.ndindex(times.shape):
        design = models.dosed_table(60, [0.5, 1, 2, 4, 6, 8, 12, 24], steady)
        design.loc[design["AMT"] == 0, "DV"] = sde.simulate(model, sde.read_data(design), seed=seed)["DV"].to_numpy()
        fit, times[seed, steady] = seconds(functools.partial(fit_to, model, sde.read_data(design), seed))
        print(f"Study {seed}, SS={steady}: {times[seed, steady]:.1f} s, converged {fit.converged}")
    print(f"The fits at steady state take {times[:, 1].sum() / times[:, 0].sum():.1f} times as long")


if __name__ == "__main__":
    against_lsoda()
    at_steady_state()
