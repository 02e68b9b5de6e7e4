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

FEW, MANY = 200, 2000  # subjects
DAYS, DOSES = [0.04, 0.25, 1, 2, 4, 7, 14, 21, 28, 42], [50, 150, 500, 1500]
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
    """Each subject has its own dose and parameters, as covariates, so that both solve the same equations.

    LSODA takes one subject at a time, so it is timed on the first few, and errors are judged on those.
    """
    effects = np.exp(np.random.default_rng(1).normal(size=(MANY, 3)) * [0.3, 0.2, 0.3])
    subjects = pd.DataFrame(effects * [0.2, 3, 2], columns=["CL", "V", "R0"]).assign(AMT=np.resize(DOSES, MANY))
    rows = subjects.reset_index(names="ID").merge(pd.DataFrame({"TIME": [0, *DAYS]}), how="cross")
    rows = rows.assign(AMT=rows["AMT"] * (rows["TIME"] == 0), DV=np.nan)
    model, exact = models.antibody(), by_lsoda(subjects[:FEW], 1e-12)
    varied = models.antibody(CL=0.2, V=3, R0=2, effects={"CL": 0.3, "V": 0.2, "R0": 0.3})

    def error(states):
        sizes = np.maximum(abs(exact), SMALLEST * abs(exact).max(axis=1, keepdims=True))
        return (abs(states.ravel()[: exact.size].reshape(exact.shape) - exact) / sizes).max()

    def simulated(model, table, replicates=1):
        data = sde.read_data(table)
        found, taken = seconds(lambda: sde.simulate(model, data, replicates=replicates, seed=1, threads=1))
        return found[list(model.states)].to_numpy(), taken / replicates / table["ID"].nunique()

    states, for_many = simulated(model, rows)
    ours = {
        f"{FEW} subjects": simulated(model, rows[rows["ID"] < FEW])[1],
        f"{MANY} subjects": for_many,
        f"{MANY} replicates of four": simulated(varied, rows.query("ID < 4")[["ID", "TIME", "AMT", "DV"]], MANY // 4)[
            1
        ],
    }
    print(f"sdepf, worst error {(reached := error(states)):.1e}. Milliseconds a subject:")
    print(", ".join(f"{each * 1e3:.2f} for {name}" for name, each in ours.items()))
    for tolerance in 10.0 ** -np.arange(5, 12):
        states, theirs = seconds(functools.partial(by_lsoda, subjects[:FEW], tolerance))
        ratios = ", ".join(f"{theirs / FEW / each:.1f}" for each in ours.values())
        print(f"LSODA at {tolerance:.0e}: {ratios} times as long, worst error {error(states):.1e}")
        if error(states) <= reached:
            return


def two_compartments():
    """With saturable elimination, four effects and no noise."""

    def drift(x, p, t):
        level = x.central / p.V
        outward = p.Q * (level - x.tissue / p.V2)
        eliminated = p.CL * level / (1 + level / 8)
        return {"depot": -p.ka * x.depot, "central": p.ka * x.depot - eliminated - outward, "tissue": outward}

    return sde.Model(
        ["depot", "central", "tissue"],
        drift=drift,
        observe=lambda x, p, t: sde.LogNormal(np.log(x.central / p.V), p.a),
        parameters=models._positive(ka=1.2, CL=6, V=20, Q=3, V2=40, a=0.1),
        effects=dict.fromkeys(["ka", "CL", "V", "V2"], sde.Effect(0.25)),
    )


def fit_to(model, data, seed):
    return sde.fit(sde.Likelihood(model, data, threads=1), seed=seed, progress=False)


def at_steady_state(model, studies):
    """Each fit has a likelihood of its own, so that it chooses all its settings."""
    times = np.zeros((studies, 2))
    for seed, steady in np.ndindex(times.shape):
        design = models.dosed_table(60, [0.5, 1, 2, 4, 6, 8, 12, 24], steady)
        design.loc[design["AMT"] == 0, "DV"] = sde.simulate(model, sde.read_data(design), seed=seed)["DV"].to_numpy()
        fit, times[seed, steady] = seconds(functools.partial(fit_to, model, sde.read_data(design), seed))
        print(f"Study {seed}, SS={steady}: {times[seed, steady]:.1f} s, converged {fit.converged}")
    print(f"The fits at steady state take {times[:, 1].sum() / times[:, 0].sum():.1f} times as long")


if __name__ == "__main__":
    against_lsoda()
    at_steady_state(models.saturable(), 5)
    at_steady_state(two_compartments(), 2)
