"""What each threshold of the defaults is worth: random nonlinear models with it lowered, and with it raised.

python -m benchmarks.thresholds [--first 0] [--models 16]
"""

import argparse
import functools
import importlib
from unittest import mock

import numpy as np
from tqdm import tqdm

import sdepf as sde
from tests.nonlinear import Case

from .nonlinear import compile_for, timed

#: By module. A threshold is halved and doubled, unless other values are given. Limits on size are not among them.
THRESHOLDS = {
    "tuning.effort": {"AIM": (0.5, 0.9), "WASTED": (), "MOST_SHARE": (0.4, 1), "CHEAP_ESTIMATE": (), "MOST_MARGIN": ()},
    "tuning.filters": dict.fromkeys(
        ["HEALTHY_VARIANCE", "AIMED_VARIANCE", "REPLICATES", "BOOTSTRAP_FOR_DEFENDED", "FIRST_DEFENDED"], ()
    ),
    "tuning.guides": dict.fromkeys(["TOO_RARE", "MISSED_SHARE", "EXPLORERS", "PLENTY", "PLAINLY", "FIRST_BUDGET"], ()),
    "tuning.meshes": {"SPREAD": (), "EVEN_WITHIN": ((1, 2), (3, 8)), "ACCURACY": (1e-4, 1e-2)},
    "tuning.steps": {
        "SETTLED": (),
        "SETTLED_SHARE": (),
        "SMALL_FILTER": (),
        "FURTHEST": (),
        "NEARLY": (0.4, 1),
        "MOSTLY": (0.3, 0.9),
    },
    "tuning.tuner": dict.fromkeys(["MOST_TRIAL_NODES", "CHEAP_TRIAL", "LONGEST_LEAP"], ()),
    "estimator.step_bias": {"FURTHER_TERMS": ()},
    "outer.adaptation": {"SETTLED": (), "WORTHWHILE": (1.02, 1.5), "FEWEST_NODES": (), "PER_MOMENT": ()},
    "inner.coverage": {"RESAMPLED_AWAY": ()},
}
HEADING = """# Thresholds

Written by `python -m benchmarks.thresholds`, on {} random nonlinear models. A cell has a value; the geometric mean of
the time over the usual; the worst error beyond the step bias, in standard errors; and the largest standard error.
{}.
"""


def run(cases, exact):
    """By model: seconds, standard errors beyond the step bias, and the standard error. NaN if it is refused."""
    rows = []
    for seed, (case, truth) in enumerate(zip(cases, exact, strict=True)):
        lik = sde.Likelihood(case.model, case.data, threads=1)
        try:
            found, seconds = timed(functools.partial(lik.marginal, case.theta, seed))
            rows.append([seconds, max(abs(found.value - truth) - found.step_bias, 0) / found.se, found.se])
        except sde.ToleranceError:
            rows.append([np.nan] * 3)
    return np.transpose(rows)


def cell(value, found, usual):
    seconds, off, se = found
    return f"{value}: {np.exp(np.log(seconds / usual[0]).mean()):.2f}, {off.max():.1f}, {se.max():.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--models", type=int, default=16)
    options = parser.parse_args()
    cases = [Case(options.first + k) for k in range(options.models)]
    exact = [case.exact() for case in cases]
    for case in cases:
        compile_for(case)
    run(cases, exact)
    usual = run(cases, exact)
    print(HEADING.format(len(cases), cell("As they are set, and run again", run(cases, exact), usual)))
    print("| Threshold | As set | Lowered | Raised |\n|---|---|---|---|")
    for place, name in tqdm([(place, name) for place, own in THRESHOLDS.items() for name in own], disable=None):
        module, cells = importlib.import_module(f"sdepf.{place}"), []
        value = getattr(module, name)
        for other in THRESHOLDS[place][name] or (type(value)(value / 2), value * 2):
            with mock.patch.object(module, name, other):
                cells.append(cell(other, run(cases, exact), usual))
        print(f"| `{place}.{name}` | {value} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
