"""The examples of incidence, survival and gene expression: do fits converge, and do their intervals cover?

python -m benchmarks.refits [--replicates 50] [--examples NAME ...]
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
from scipy import stats

import sdepf as sde

EXAMPLES = Path(__file__).parent.parent / "examples"
CHECKED = 5  # data sets whose residuals are pooled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--examples", nargs="+", default=["incidence", "survival", "gene_expression"])
    options = parser.parse_args()
    for name in options.examples:
        example, began = runpy.run_path(str(EXAMPLES / f"{name}.py")), time.process_time()
        study = sde.simulation_study(
            example["model"], sde.read_data(example["design"]), None, options.replicates, seed=1
        )
        seconds = (time.process_time() - began) / options.replicates
        print(f"\n{name}: {options.replicates - len(study.failures)} converged, in {seconds:.1f} CPU seconds each")
        print(
            study.summary[["truth", "bias", "sd", "mean_se", "no_se", "coverage"]].round(3),
            *study.failures["cause"],
            sep="\n",
        )
        u = np.concatenate([sde.residuals(study.likelihood(k), seed=k).table["u"] for k in range(CHECKED)])
        print(f"{len(u)} residuals at the truth; uniformity: p = {stats.kstest(u, 'uniform').pvalue:.2g}", flush=True)


if __name__ == "__main__":
    main()
