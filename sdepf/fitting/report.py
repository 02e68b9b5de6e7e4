"""From the end of a search to a `Fit`."""

import functools
import math
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from ..errors import listed
from ..likelihood import Likelihood, Marginal
from ..model import roles
from .measure import SE_ERROR_WANTED
from .result import FIXED, ON_THE_BOUNDARY, Fit, digest_of
from .search import Search


@functools.cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in ("sdepf", "numba", "numpy", "scipy")
    }


def _named(method: Any) -> str:
    return "by subject" if hasattr(method, "items") else "automatic" if method is None else repr(method)


def _sandwich(influence: np.ndarray) -> np.ndarray:
    """At the very maximum the units' influences add up to 0."""
    centred = influence - influence.mean(axis=1, keepdims=True)
    return centred @ centred.T


def report(
    lik: Likelihood,
    search: Search,
    loglik: Marginal,
    cost: int,
    seed: int,
    options: dict[str, Any],
    outliers: list[str],
) -> Fit:
    """Carry the end of a search back to the natural scale."""
    population, local = search.population, search.precision
    names = pd.Index(population.names)
    notes = pd.Series(FIXED, names)
    notes.iloc[list(search.free)] = ""
    notes.iloc[sorted(search.pinned)] = ON_THE_BOUNDARY
    notes.iloc[sorted(search.idle & set(search.free))] = "has no effect here"
    se, mc_se = pd.Series(np.nan, names), pd.Series(np.nan, names)
    covariance, sandwich = pd.DataFrame(), pd.DataFrame()
    warnings = [f"The fit has not converged: {search.problem}."] if search.problem else []
    active = names[list(search.active)]
    if local is None:
        notes[active] = "not at a maximum"
    else:
        unknown = local.flat | np.isin(search.active, list(search.unbounded))
        notes[active[local.flat]], known = "not determined", active[~unknown]
        slopes = search.partial.jacobian(search.theta, list(search.active))[~unknown]
        covariance = pd.DataFrame(slopes @ local.root @ (slopes @ local.root).T, known, known)
        se[known], mc_se[known] = (np.linalg.norm(slopes @ root, axis=1) for root in (local.root, local.mc_root))
        if local.influence is not None and local.influence.shape[1] > len(known) and np.isfinite(local.influence).all():
            sandwich = pd.DataFrame(_sandwich(slopes @ local.influence), known, known)
        if (rough := (local.se_error > 2 * SE_ERROR_WANTED) & ~unknown).any():
            warnings.append(
                f"The standard errors of {listed(active[rough])} have Monte Carlo errors of up to "
                f"{local.se_error[rough].max():.0%}."
            )
    notes.iloc[sorted(search.unbounded)] = "has no maximum"

    estimates = pd.Series(search.estimates, names)
    shown = [each.estimated or each.value != estimates[name] for name, each in population.parameters.items()]
    converged = search.problem is None and math.isfinite(loglik.value)
    return Fit(
        estimates[shown],
        se[shown],
        mc_se[shown],
        notes[shown],
        covariance,
        loglik,
        converged,
        warnings + outliers + loglik.warnings,
        cost,
        seed,
        starts=pd.DataFrame(),
        ranges=pd.DataFrame(
            [(each.scale.low, each.scale.high) for each in population.parameters.values()],
            names,
            ["low", "high"],
            float,
        )[shown],
        noise_scales=[search.population.names[j] for j in roles.noise_scales(lik.model)],
        observations=len(lik.study.observations),
        data_digest=digest_of(lik.data),
        settings={
            "inner": _named(lik.inner),
            "outer": _named(lik.outer),
            "tolerance": lik.tolerance,
            "cost_limit": lik.cost_limit,
        }
        | options,
        versions=dict(_versions()),
        robust_covariance=sandwich,
    )
