"""Do the default error bars hold? Repeated estimates against exact values.

python -m benchmarks.coverage [--seeds 200] [--sizes one real 500] [--models NAME ...]
"""

import argparse
import time

import numpy as np

import sdepf as sde
from tests import exact, models

NAMES = ["soybean_gompertz", "ovary_ou_noise", "ovary_ou_nonoise", "theoph"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--sizes", nargs="+", default=["one", "real", "500"])
    parser.add_argument("--models", nargs="+", default=NAMES)
    options = parser.parse_args()
    print("| Model | Subjects | Covered | By 2 SE alone | Reported SE / SD | SE | Step bias | Mean error | Seconds |")
    print("|---" * 9 + "|")
    for size in options.sizes:
        for name in options.models:
            model, data = models.case(name)
            if size == "one":
                data = sde.read_data(models.design_like(data, 1))
            elif size != "real":
                data = models.simulated_like(model, data, int(size), seed=1)
            truth, lik = exact.by_subject(name, model, data).sum(), sde.Likelihood(model, data)
            lik.marginal(seed=0)
            began = time.perf_counter()
            results = [lik.marginal(seed=seed) for seed in range(options.seeds)]
            seconds = (time.perf_counter() - began) / options.seeds
            error, se, bias = np.array([(each.value - truth, each.se, each.step_bias) for each in results]).T
            covered, by_se = np.mean(abs(error) <= 2 * se + bias), np.mean(abs(error) <= 2 * se)
            typical = np.sqrt(np.mean(se**2))
            print(
                f"| {name} | {len(data.subjects)} | {covered:.1%} | {by_se:.1%} | {typical / error.std(ddof=1):.2f} | "
                f"{typical:.3f} | {bias.mean():.3f} | {error.mean():.3f} | {seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
