"""What each threshold of the defaults is worth: random nonlinear models with it lowered, and with it raised.

python -m benchmarks.thresholds [--first 0] [--models 20]
"""

import argparse
import importlib
from unittest import mock

import numpy as np
from tqdm import tqdm

import sdepf as sde
from sdepf.inner import filters
from sdepf.inner.filtering import GUIDED_WORK
from tests.nonlinear import Case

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
    "tuning.trials": dict.fromkeys(["MOST_TRIAL_NODES", "CHEAP_TRIAL", "LONGEST_LEAP"], ()),
    "estimator.step_bias": {"FURTHER_TERMS": ()},
    "outer.adaptation": {"SETTLED": (), "WORTHWHILE": (1.02, 1.5), "FEWEST_NODES": (), "PER_MOMENT": ()},
    "inner.coverage": {"RESAMPLED_AWAY": ()},
}
HEADING = """# Thresholds

This page is for someone who wants to change how the defaults choose. Each threshold has its reason beside it in the
source. `python -m benchmarks.thresholds` writes this table of what comes of lowering it and of raising it, on {}
[random nonlinear models](benchmarks.md#nonlinear-models).

A cell has a value, and then three figures: the work over the usual, as a geometric mean; the worst error beyond the
step bias, in standard errors; and the largest standard error, which should not pass 0.1. Work is the particles' steps,
trials included, with a guided step counted as {}. A dash means that no result changed, so these models say nothing
of that threshold.

{}.
"""


def run(cases, exact):
    """By model: the work, standard errors beyond the step bias, and the standard error. NaN if it is refused."""
    rows, work, filter_nodes = [], [], filters.filter_nodes

    def counted(study, program, *arguments, **options):
        runs, out = filter_nodes(study, program, *arguments, **options)
        work[-1] += runs.cost.sum() * (GUIDED_WORK if program.guide_rows else 1)
        return runs, out

    for seed, (case, truth) in enumerate(zip(cases, exact, strict=True)):
        work.append(0)
        try:
            with mock.patch.object(filters, "filter_nodes", counted):
                found = sde.Likelihood(case.model, case.data, threads=1).marginal(case.theta, seed)
            rows.append([work[-1], max(abs(found.value - truth) - found.step_bias, 0) / found.se, found.se])
        except sde.ToleranceError:
            rows.append([np.nan] * 3)
    return np.transpose(rows)


def figures(found, usual):
    work, off, se = found
    return f"{np.exp(np.log(work / usual[0]).mean()):.2f}, {off.max():.1f}, {se.max():.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--models", type=int, default=20)
    options = parser.parse_args()
    cases = [Case(options.first + k) for k in range(options.models)]
    exact = [case.exact() for case in cases]
    usual = run(cases, exact)
    print(HEADING.format(len(cases), GUIDED_WORK, f"As they are set, the figures are {figures(usual, usual)}"))
    print("| Threshold | As set | Lowered | Raised |\n|---|---|---|---|")
    for place, name in tqdm([(place, name) for place, own in THRESHOLDS.items() for name in own], disable=None):
        module, cells = importlib.import_module(f"sdepf.{place}"), []
        value = getattr(module, name)
        for other in THRESHOLDS[place][name] or (type(value)(value / 2), value * 2):
            with mock.patch.object(module, name, other):
                found = run(cases, exact)
            cells.append(f"{other}: {'-' if np.array_equal(found, usual) else figures(found, usual)}")
        print(f"| `{place}.{name}` | {value} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
