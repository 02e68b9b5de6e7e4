"""The time step's bias, from runs at three steps on the same noise."""

import math

import numpy as np
import pandas as pd

from ..codegen.schemes import RK4
from ..estimator import COARSENINGS, Setting, StepBias, regrouped, under
from ..inner import InnerMethod, Kalman
from ..logspace import root_sum_squares
from ..model.forms import cut_at_switches
from ..outer import Sobol
from ..tuning import Goal, Request, few_nodes, tune
from .trial import AT_MODES, MOST_FILTER_TRIALS, Finding, PlanOnTrial, size_of

FIRST_NODES, MOST_NODES = 32, 2048


def check_step(trial: PlanOnTrial) -> Finding:
    study, count = trial.level.study, len(trial.plan.settings)
    finest = 2 if trial.is_automatic else 4  # a step chosen to be stable at twice its length needs one halving
    if not study.takes_steps or all(inner.is_exact_in_time for inner, _ in trial.plan.settings.values()):
        return Finding(
            0.0,
            np.zeros(count),
            "",
            ["No steps are taken: the transitions, if any, are exact."],
            {"steps": pd.DataFrame()},
        )
    inners = {k: inner.using(substeps=finest * inner.substeps) for k, inner in trial.sound_filters.items()}
    batches = trial.level.place(under(AT_MODES, inners), trial.plan.theta)
    found = StepBias.blank(count).at(finest)
    nodes = FIRST_NODES
    while True:
        settings = {
            k: Setting(inner, few_nodes(trial.level.dim) if inner.is_costly else Sobol(nodes))
            for k, inner in inners.items()
        }
        found = found.measured(trial.level, regrouped(batches, settings), trial.keys("step"))
        trial.cost += found.cost
        bias, bias_error = found.bias()
        error, noise = size_of(bias), root_sum_squares(bias_error)
        clear = abs(error - trial.plan.tolerance) > 2.5 * noise and noise < max(error / 8, trial.plan.tolerance / 3)
        is_spent = nodes >= MOST_NODES or found.cost > MOST_FILTER_TRIALS
        if clear or noise < trial.plan.tolerance / 10 or is_spent or not math.isfinite(error):
            break
        nodes *= 4
    error = error if clear else math.sqrt(max(error**2 - noise**2, 0))  # noise alone must not condemn a step

    # Differences from the finest step are precise, even where the values themselves are not.
    variances = (
        np.diagonal(found.covariance, axis1=1, axis2=2) - 2 * found.covariance[:, 0] + found.covariance[:, :1, 0]
    )
    limit = found.at(1)
    with np.errstate(invalid="ignore"):
        from_limit = (found.values - found.values[:, :1]).sum(axis=0) + limit.bias()[0].sum()
    errors = np.hypot(np.sqrt(np.maximum(variances, 0).sum(axis=0)), root_sum_squares(limit.bias()[1]))
    table = pd.DataFrame(
        {"step": np.array(COARSENINGS) / finest, "value": found.values.sum(axis=0), "bias": from_limit, "se": errors}
    )[::-1]

    remarks = [
        f"The log-likelihood is too {'high' if bias.sum() > 0 else 'low'} by {abs(bias.sum()):.2g} ± {noise:.1g}."
    ]
    remarks = (
        remarks if math.isfinite(error) else ["Some of the steps tried give no likelihood: the scheme may be unstable."]
    )
    if (lost := math.fsum(found.lost_share)) > trial.plan.tolerance / 10:
        remarks.append(
            f"Even at a shorter step, up to {found.lost_share.max():.1%} of a subject's particles leave the "
            "model's domain."
        )
    remedy, unseen = _remedy(trial, found), _stepped_over(trial, inners)
    if size_of(unseen) > trial.plan.tolerance / 10:
        remarks.append(
            f"All three steps miss something in the model's functions of t, worth {size_of(unseen):.2g} more."
        )
        error, bias = max(error, size_of(bias + unseen)), bias + unseen
        remedy = "leave `inner` open, so that steps end on switches and follow pulses"
    return Finding(error + lost, bias, remedy, remarks, {"steps": table.reset_index(drop=True)})


def _stepped_over(trial: PlanOnTrial, inners: dict[int, InnerMethod]) -> np.ndarray:
    """By subject: how far the pilot's limit on these equal steps lies from its limit on steps that follow the model."""
    level, theta, limits = trial.level, trial.plan.theta, []
    if not cut_at_switches(level.study.model).is_cut or all(inner.stepping.is_cut for inner in inners.values()):
        return np.zeros(len(inners))
    request = Request(
        level, dict.fromkeys(inners, Kalman()), dict.fromkeys(inners), trial.plan.tolerance, MOST_FILTER_TRIALS
    )
    following = {
        k: each.using(substeps=4 * each.substeps) for k, each in tune(request, theta, Goal.PILOT).inners.items()
    }
    rule = few_nodes(level.dim)
    placed = level.place(under(rule, following), theta)
    for pilots in ({k: inner.pilot() for k, inner in inners.items()}, following):
        found = StepBias.blank(len(inners)).measured(
            level, regrouped(placed, under(rule, pilots)), trial.keys("pulses")
        )
        trial.cost += found.cost
        limits.append(found.values[:, 0] - found.bias()[0])
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(limits[0] - limits[1], posinf=0, neginf=0)  # the steps' own check reports a zero


def _remedy(trial: PlanOnTrial, found: StepBias) -> str:
    if not np.isfinite(found.terms()).all() or found.lost_share.sum() > trial.plan.tolerance / 2:
        if trial.is_automatic:
            return "keep the states in their domain, as with np.maximum(x, 0) or on a log scale"
        return "leave `inner` open, so that the step is chosen"
    factor = 2
    while (
        factor < 2**20 and abs(found.at(found.multiple / factor).terms().sum(axis=0)).sum() > trial.plan.tolerance / 2
    ):
        factor *= 2
    inner = max((inner for inner, _ in trial.plan.settings.values()), key=lambda each: each.substeps)
    is_of_lower_order = inner.stepping.scheme.order_without_noise < RK4.order_without_noise
    return f"substeps={inner.substeps * factor}" + (f', or scheme="{RK4.name}"' if is_of_lower_order else "")
