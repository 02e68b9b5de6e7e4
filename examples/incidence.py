"""Weekly reported cases in sixteen towns: an epidemic in whole people, whose transmission varies by town."""

import numpy as np
import pandas as pd

import sdepf as sde

model = sde.Model(
    states=["S", "I", "cases"],
    jumps=lambda x, p, t: [
        sde.Jump(p.beta * x.S * x.I / p.N, {"S": -1, "I": 1, "cases": 1}),
        sde.Jump(p.gamma * x.I, {"I": -1}),
    ],
    initial=lambda p: {"S": p.N - 10, "I": 10},
    accumulate=["cases"],  # since the last report
    observe=lambda x, p, t: sde.NegativeBinomial(p.reported * x.cases + 0.1, 10),
    parameters={"beta": sde.positive(1.6), "gamma": 0.8, "reported": sde.fraction(0.5)},
    effects={"beta": sde.Effect(0.2)},
)
towns = pd.DataFrame({"ID": list("ABCDEFGHIJKLMNOP"), "N": np.arange(300, 1100, 50)})
design = towns.merge(pd.DataFrame({"TIME": np.arange(1, 11), "DV": np.nan}), how="cross")

if __name__ == "__main__":
    reports = design.assign(DV=sde.simulate(model, sde.read_data(design), seed=1)["DV"])
    lik = sde.Likelihood(model, sde.read_data(reports))
    fit = sde.fit(lik, {"beta": 1.2, "reported": 0.7}, seed=1)
    print(fit)
    sde.plot.predictive_check(sde.predictive_check(lik, fit, seed=1)).savefig("incidence.png")
