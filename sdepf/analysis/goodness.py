"""The predictions and weighted residuals that pharmacometric reports show."""

import numpy as np
import pandas as pd

from sdepf_kernels.layout import TIME, VALUE

from ..codegen import symbols
from ..codegen.equations import by_output
from ..errors import TooLarge
from ..fitting import Values, checked_theta
from ..likelihood import Likelihood
from ..model.walks import evaluate
from ..streams import settle_seed
from ..study import Study
from ..tuning import Goal
from .effects import is_kalman_exact, own_effects
from .expectations import by_kalman, by_particles, population_predictions
from .predictions import likelihood_on

SLOPE_STEP = 1e-4  # in the effects' SDs
MAX_OBSERVATIONS = 4000  # of a subject with effects, since their covariance is decomposed whole


def _directions(study: Study, theta: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """(subject, direction, effect): a root of the covariance of a subject's own effects, and then those themselves."""
    population = study.model.population
    dim = population.dim
    directions = np.zeros((len(effects), dim + 1, effects.shape[1]))
    directions[:, :dim, :dim] = population.factor(theta).T
    directions[:, dim, :dim] = effects[:, :dim]
    return directions


def _decorrelated(errors: np.ndarray, variances: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """One subject's. The `slopes` (observation, direction) are those of the predictions along `_directions`."""
    if slopes.shape[1] == 1:
        return errors / np.sqrt(variances)
    axes, sds, _ = np.linalg.svd(np.hstack([slopes[:, :-1], np.diag(np.sqrt(variances))]), full_matrices=False)
    return axes @ (axes.T @ (errors + slopes[:, -1]) / sds)


def _conditional_residuals(study: Study, errors: np.ndarray, variances: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    found = np.full(len(errors), np.nan)
    usable = np.flatnonzero(np.isfinite(errors) & (variances > 0) & np.isfinite(slopes).all(axis=1))
    for own in np.split(usable, np.flatnonzero(np.diff(study.owners[study.observations[usable]])) + 1):
        found[own] = _decorrelated(errors[own], variances[own], slopes[own]) if own.size else []
    return found


def goodness_of_fit(lik: Likelihood, theta: Values = None, seed: int | None = None) -> pd.DataFrame:
    """Population and individual predictions, and weighted residuals, as NONMEM defines them.

    ``PRED`` has the effects and any system noise at 0, and uses no data. The others are at the subject's own effects,
    those of `SubjectEffects.parameters`, which rest on all its data. With system noise, they take the path to be
    known only from the subject's earlier observations.

    Parameters
    ----------
    lik
        The model and the data.
    theta
        A `Fit`, or parameter values.
    seed
        Particles are drawn only for a nonlinear model with system noise.

    Returns
    -------
    pandas.DataFrame
        A row per observation in file order, with ``ID``, ``TIME``, ``DV``, ``PRED``, ``IPRED`` and its Monte Carlo
        error ``IPRED_mc_se``, ``IWRES`` and ``CWRES``. Residuals of a `LogNormal` output are on the log scale. They
        are NaN for a value that is censored or certain, an `Event` or a `Custom` output: `residuals` serves those.

    Examples
    --------
    >>> table = sde.goodness_of_fit(lik, fit, seed=1)
    >>> sde.plot.goodness_of_fit(table)
    """
    checked_theta(lik, theta)
    (lik, values), seed = likelihood_on(lik, lik.data, theta), settle_seed(seed)
    study, population = lik.study, lik.study.model.population
    records = study.observations
    counts = np.bincount(study.owners[records])
    if population.dim and counts.max() > MAX_OBSERVATIONS:
        raise TooLarge(
            f"Subject {study.ids[counts.argmax()]} has {counts.max():,} observations; the limit for CWRES is "
            f"{MAX_OBSERVATIONS:,}. Take a shorter stretch of it."
        )
    typical = population_predictions(study, values, lik.threads)
    inners = lik.plan(values, Goal.DRAWS).inners
    effects = own_effects(lik, inners, values, seed)
    steps = SLOPE_STEP * _directions(study, values, effects)
    parameters = population.individual(values, effects[:, None] + np.hstack([0 * steps[:, :1], steps, -steps]))

    moments = by_kalman(study, inners, parameters, lik.threads)
    ahead, behind = np.split(moments[:, 1:, 0], 2, axis=1)
    mean, variance, mc_se = *moments[:, 0].T, np.zeros(len(records))
    if not is_kalman_exact(lik, values):
        mean, variance, mc_se = by_particles(study, inners, parameters[:, 0], seed, lik.threads)

    known = study.symbols(parameters[study.owners[records], 0], records)
    errors = evaluate(by_output(study.model, lambda each: each.moments(symbols.VALUE)[0]), known) - mean
    natural = by_output(study.model, lambda each: each.natural(symbols.VALUE))
    individual, shifted = (evaluate(natural, known | {symbols.VALUE: each}) for each in (mean, mean + mc_se))
    table = pd.DataFrame(
        {
            "ID": lik.subjects.ids[study.owners[records]],
            "TIME": study.records[records, TIME],
            **({} if None in study.model.outputs else {"DVID": study.output_labels(records)}),
            "DV": study.records[records, VALUE],
            "PRED": typical,
            "IPRED": individual,
            "IPRED_mc_se": np.where(mc_se > 0, shifted - individual, 0),
            "IWRES": errors / np.sqrt(np.where(variance > 0, variance, np.nan)),
            "CWRES": _conditional_residuals(study, errors, variance, (ahead - behind) / (2 * SLOPE_STEP)),
        }
    )
    table = table.iloc[study.file_order(records)].reset_index(drop=True)
    table.attrs["seed"] = seed
    return table
