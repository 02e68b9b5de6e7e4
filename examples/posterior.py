"""The posterior of a growth SDE for five orange trees, and how well a fit to so few can be trusted."""

from concurrent.futures import ProcessPoolExecutor

import arviz as az
import numpy as np
from scipy import stats

import sdepf as sde

model = sde.Model(
    states=["size"],
    drift=lambda x, p, t: {"size": x.size * (1 - x.size / p.K) / p.days},
    diffusion=lambda x, p, t: {"size": p.s * np.sqrt(x.size)},
    initial=lambda p: {"size": p.circumference},  # each tree's first measurement
    observe=lambda x, p, t: sde.Exact(x.size),
    parameters={"K": sde.real(200), "days": sde.positive(300), "s": sde.positive(0.1)},
    effects={"K": sde.Effect(30)},
    t0="first",
)
priors = {
    "K": stats.norm(200, 100),  # final circumference, mm
    "days": stats.lognorm(1, scale=300),
    "s": stats.halfnorm(scale=0.5),
    "omega_K": stats.halfnorm(scale=50),
}

if __name__ == "__main__":  # a process pool imports this file again
    data = sde.datasets.orange()
    with ProcessPoolExecutor() as pool:
        lik = sde.Likelihood(model, data, executor=pool)
        draws = sde.sample(lik, priors, draws=800, seed=1, checkpoint="orange_chains.npz")
        print(az.summary(draws), end="\n\n")
        print("Each tree's effect on K:", draws["effects"]["K"].mean(["chain", "draw"]).to_series(), sep="\n")

        centre = {name: float(draws["posterior"][name].median()) for name in priors}
        study = sde.simulation_study(model, data, centre, 10, seed=1, executor=pool, checkpoint="orange_study.npz")
        print(f"\nMaximum-likelihood fits to data simulated at the posterior's medians: {study}")
    print("\nA second run reads its results from orange_chains.npz and orange_study.npz.")
