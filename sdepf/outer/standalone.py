"""The outer level alone, for any function of b."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..streams import named_keys, settle_seed
from .integral import apply_rule, widened
from .modes import CLOSELY, find_modes
from .placement import Placement
from .rules import OuterRule, check_rule


@dataclass(frozen=True)
class Integral:
    """The logarithm of an integral. `se` is its Monte Carlo error, and leaves out that of quadrature."""

    value: float
    se: float
    ess: float
    seed: int
    warnings: list[str]


def _from_standard_normal(prior: Any) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
    """The prior's dimension, and the map under which a standard normal z (n, dim) has it."""
    if isinstance(getattr(prior, "cov", None), np.ndarray):
        variances, axes = np.linalg.eigh(prior.cov)
        root = axes * np.sqrt(np.maximum(variances, 0))
        return len(root), lambda z: prior.mean + z @ root.T
    if not (hasattr(prior, "dist") and hasattr(prior.dist, "pdf")):
        raise ValueError(
            "The prior must be a frozen SciPy distribution: a continuous one such as scipy.stats.norm(0, 0.3), "
            f"or scipy.stats.multivariate_normal(mean, cov). It is {prior!r}."
        )
    if not np.isfinite(prior.median()).all():
        raise ValueError("The prior's parameters are invalid, such as an SD that is not positive. Correct them.")
    if prior.dist.name == "norm":
        return np.size(prior.mean()), lambda z: prior.mean() + prior.std() * z

    def by_quantile(z: np.ndarray) -> np.ndarray:
        tail = np.maximum(ndtr(-abs(z)), 1e-100)
        return np.where(z < 0, prior.ppf(tail), prior.isf(tail))

    return np.size(prior.median()), by_quantile


def integrate(
    log_f: Callable[[np.ndarray], np.ndarray], prior: Any, rule: OuterRule, seed: int | None = None
) -> Integral:
    r"""Estimate :math:`\log \int e^{\mathrm{log\_f}(b)} \, \mathrm{prior}(b) \, db`.

    Parameters
    ----------
    log_f
        Maps an (n, d) array to n values. An adaptive rule needs it to be smooth.
    prior
        A frozen continuous SciPy distribution, or a ``multivariate_normal``. Rules work on the scale on
        which the prior is standard normal.
    rule
        From `sde.outer`.
    """
    rule, seed = check_rule(rule), settle_seed(seed)
    dim, to_b = _from_standard_normal(prior)
    rule.size(dim)

    def at(z: np.ndarray) -> np.ndarray:
        b = to_b(z.reshape(-1, dim))
        values = np.asarray(log_f(b), float)
        if values.size != len(b):
            raise ValueError(f"log_f must return one value per row of b: it gave shape {values.shape} for {b.shape}.")
        if (bad := ~(values.ravel() < np.inf)).any():
            raise ValueError(
                f"log_f is {values.ravel()[bad][0]} at b = {b[bad][0]}. Return -inf where the function is 0."
            )
        return values.reshape(z.shape[:-1])

    placement = Placement.prior(1, 1, dim)
    if rule.modes:
        [(_, placement)] = find_modes(lambda _, z: at(z), 1, dim, rule.modes, CLOSELY)
    terms, _ = apply_rule(lambda _, z, __: at(z), rule, placement, named_keys(seed, "integrate", [""]), repeats=1)
    warnings = []
    if terms.collapsed[0]:
        warnings.append(
            "A few nodes carry the integral, so its value and error are unreliable. Use more, or sde.outer.Sobol."
        )
    if terms.value[0] == -np.inf:
        warnings.append("The function is 0 at every node.")
    return Integral(
        float(terms.value[0]), float(widened(terms.se, terms.se_doubt)[0]), float(terms.ess[0]), seed, warnings
    )
