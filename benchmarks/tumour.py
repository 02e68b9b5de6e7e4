"""How well do chains mix where the pilot is poor? Picchini and Forman's (2019) tumour model, on two processes.

python -m benchmarks.tumour FILE.csv [--draws 12000]

The file has their group 3 from day 6: ID, TIME in units of 39 days, DV the log volume, and the first volume V0.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor

import arviz as az
import numpy as np
from scipy import stats

import sdepf as sde

PRIORS = {
    "beta": stats.norm(3, 2),
    "delta": stats.lognorm(0.6, scale=2),
    "alpha": stats.beta(2, 2),
    "gamma": stats.lognorm(0.5, scale=1),
    "tau": stats.lognorm(0.5, scale=1.5),
    "a": stats.lognorm(0.7, scale=0.2),
    "omega_beta": stats.halfnorm(scale=1),
    "omega_delta": stats.halfnorm(scale=1),
    "omega_alpha": stats.halfnorm(scale=2),
}


def model() -> sde.Model:
    """A part of the tumour survives treatment and grows, and the rest shrinks. The states are their log volumes."""
    rates = {"beta": sde.real(3), "delta": sde.real(1.5), "alpha": sde.fraction(0.6)}
    return sde.Model(
        states=["live", "dead"],
        drift=lambda x, p, t: {"live": p.beta, "dead": -p.delta},
        diffusion=lambda x, p, t: {"live": p.gamma, "dead": p.tau},
        initial=lambda p: {"live": np.log((1 - p.alpha) * p.V0), "dead": np.log(p.alpha * p.V0)},
        observe=lambda x, p, t: sde.Normal(np.log(np.exp(x.live) + np.exp(x.dead)), p.a),
        parameters=rates | {"gamma": sde.positive(1), "tau": sde.positive(1.5), "a": sde.positive(0.2)},
        effects={"beta": sde.Effect(0.5), "delta": sde.Effect(0.5), "alpha": sde.Effect(1)},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--draws", type=int, default=12000)
    options = parser.parse_args()
    lik = sde.Likelihood(model(), sde.read_data(options.file))
    lik.marginal(seed=0)  # compiling is not to be timed
    began = time.perf_counter()
    with ProcessPoolExecutor(2) as pool:
        result = sde.sample(
            lik, PRIORS, draws=options.draws, seed=1, warmup=max(options.draws // 10, 200), executor=pool
        )
    print(f"{time.perf_counter() - began:.0f} s\n| Parameter | Mean | SD | R-hat | Bulk ESS |\n" + "|---" * 5 + "|")
    for name in PRIORS:
        draws = result["posterior"][name].to_numpy()
        print(f"| {name} | {draws.mean():.3f} | {draws.std():.3f} | {az.rhat(draws):.3f} | {az.ess(draws):.0f} |")


if __name__ == "__main__":
    main()
