"""Fits against the exact ones, and what a diagnosis costs.

python -m benchmarks.fits [--seeds 10] [--as-given]
"""

import argparse
import time

import numpy as np

import sdepf as sde
from tests import models

STEPS = {"soybean_gompertz": 0.875, "ovary_ou_noise": 0.01, "theoph": 0.05}


def study(name, label, lik, factors, seeds, **options):
    """Each start is the exact estimate times one of two `factors`: all low, all high, then at random."""
    estimates, se = models.exact(name, "estimates"), models.exact(name, "se")
    sde.Likelihood(lik.model, lik.data).marginal(seed=0), lik.marginal(seed=0)
    rows = []
    for seed in range(seeds):
        picks = np.random.default_rng(seed).integers(2, size=len(estimates)) if seed > 1 else seed
        began = time.perf_counter()
        fit = sde.fit(lik, estimates.replace(0, 0.2) * np.array(factors)[picks], seed=seed, **options)
        seconds, on_boundary = (time.perf_counter() - began, fit.boundary == list(estimates.index[estimates == 0]))
        rows.append(
            (
                fit.converged and on_boundary,
                (abs(fit.estimates - estimates) / se).max(),
                abs(fit.se / se - 1).max(),
                seconds,
            )
        )
    converged, off, se_off, seconds = np.array(rows).T
    print(
        f"| {name} | {label} | {converged.sum():.0f}/{seeds} | {off.max():.2f} | {se_off.max():.0%} | "
        f"{np.median(seconds):.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--as-given", action="store_true", help="only searches by Bootstrap itself; slow")
    options = parser.parse_args()
    print(
        "| Model | Settings, start | Converged | Worst distance (SE) | Worst error of an SE | Median seconds |\n"
        + "|---" * 6
        + "|"
    )
    for name, dt in STEPS.items():
        lik = sde.Likelihood(*models.case(name), sde.inner.Bootstrap(32, dt, "heun"), sde.outer.Sobol(128))
        study(name, "Bootstrap, 30% off", lik, (0.7, 1.3), options.seeds, as_given=options.as_given)
    if options.as_given:
        return
    study(
        "soybean_gompertz",
        "defaults, 30% off",
        sde.Likelihood(*models.case("soybean_gompertz")),
        (0.7, 1.3),
        options.seeds,
    )
    for name in models.CASES:
        study(name, "defaults, 3 times off", sde.Likelihood(*models.case(name)), (1 / 3, 3), options.seeds)

    for name in STEPS:
        lik, times = sde.Likelihood(*models.case(name)), []
        for call in (lik.marginal, lambda seed, lik=lik: sde.diagnose(lik, seed=seed)):
            call(seed=0)
            began = time.perf_counter()
            cost = np.mean([call(seed=seed).cost for seed in range(3)])
            times.append((time.perf_counter() - began, cost))
        print(
            f"diagnose on {name}: {times[1][0] / times[0][0]:.1f} marginals in time, "
            f"{times[1][1] / times[0][1]:.1f} in particle-steps"
        )


if __name__ == "__main__":
    main()
