"""An SIR epidemic in whole numbers with weekly incidence, beside pypomp in the same run.

python -m benchmarks.epidemic
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sdepf as sde

from .speed import HERE, on_one_core, peer_python, timed

MODEL = sde.Model(
    states=["S", "I", "cases"],
    jumps=lambda x, p, t: [
        sde.Jump(p.beta * x.S * x.I / 1000, {"S": -1, "I": 1, "cases": 1}),
        sde.Jump(0.8 * x.I, {"I": -1}),
    ],
    initial=lambda p: {"S": 990, "I": 10},
    accumulate=["cases"],
    observe=lambda x, p, t: sde.Poisson(0.5 * x.cases + 0.1),
    parameters={"beta": 1.6},
)
COPIES = 16


def main():
    weeks = sde.read_data(pd.DataFrame({"ID": 1, "TIME": np.arange(1, 16), "DV": np.nan}))
    town = sde.simulate(MODEL, weeks, seed=1)[["ID", "TIME", "DV"]]
    with tempfile.TemporaryDirectory() as folder:
        town.to_csv(path := Path(folder, "sir.csv"), index=False)
        theirs, mean, sd = on_one_core(peer_python("pypomp"), HERE / "peers" / "run_pypomp_sir.py", "sir", path)
    per_filter = theirs * 1e-9 * 1024 * 300
    right = sde.Likelihood(MODEL, sde.read_data(town), tolerance=0.004).marginal(seed=1)
    print(f"right: {right.value:.3f} ± {right.se:.3f}, step bias up to {right.step_bias:.3f}")
    print(f"pypomp, dt 0.05: {theirs:.1f} ns per particle-step; off by {mean + sd**2 / 2 - right.value:+.3f}")

    copies = sde.read_data(pd.concat([town.assign(ID=k) for k in range(COPIES)]))
    for scheme, dt in (("euler", 0.05), ("rk4", 0.25)):
        lik = sde.Likelihood(MODEL, copies, sde.inner.Bootstrap(1024, dt, scheme), threads=1)
        seconds, results = timed(lik)
        ours, values = seconds * 1e9 / results[0].cost, np.concatenate([each.by_subject["value"] for each in results])
        sooner = sd**2 * per_filter / (values.var(ddof=1) * seconds / COPIES)
        print(
            f"sdepf, {scheme}, dt {dt}: {ours:.1f} ns, {theirs / ours:.1f} x as fast; variance x time {sooner:.1f} x "
            f"lower; off by {values.mean() - right.value:+.3f}"
        )


if __name__ == "__main__":
    main()
