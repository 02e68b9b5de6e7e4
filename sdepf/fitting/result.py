"""The result of a fit."""

import hashlib
import html
import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..data import Data
from ..errors import DataError, ModelError, count_of, is_number, listed
from ..likelihood import Likelihood, Marginal
from ..model.parameters import Parameter, Scale
from ..model.space import Values
from ..printing import plus_minus, warning_lines
from .derived import derived
from .storage import read_parts, write_parts

FIXED, ON_THE_BOUNDARY = "fixed", "on the boundary"


def normal_quantile(level: float) -> float:
    """The half-width, in SDs, of a central interval."""
    if not (is_number(level) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    return float(ndtri((1 + level) / 2))


def digest_of(data: Data) -> str:
    """Of the observations, whatever their order. Saved fits hold it, so it must not change."""
    rows = data.records[data.records["kind"] == "observation"]
    numbers = rows[["TIME", "DV", "CENS"]].to_numpy(float) + 0.0
    lines = sorted(
        f"{name}\t{a:.12g}\t{b:.12g}\t{c:.0f}" for name, (a, b, c) in zip(rows["ID"], numbers.tolist(), strict=True)
    )
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Maximum-likelihood estimates, on the natural scale.

    Attributes
    ----------
    estimates, se, mc_se
        By name. `se` is the Wald standard error, and `mc_se` the Monte Carlo error of the estimate. Both
        are NaN where `notes` gives a reason, such as "fixed" or "on the boundary".
    covariance, robust_covariance
        Of the estimates that have a standard error. For the second, see `robust_se`.
    loglik
        A fresh marginal likelihood at the estimates.
    converged
        Whether this is a local maximum, to within a quarter of a standard error, with Monte Carlo errors
        about a tenth of one. If not, `warnings` says why.
    cost
        Particle-steps run in all.
    starts
        With several starts, where each one ended.
    ranges, noise_scales
        Each parameter's ``low`` and ``high`` edge; and those that switch a noise or an effect off by being 0.
    observations, data_digest, settings, versions
        What was fitted, how, and by which packages.
    """

    estimates: pd.Series
    se: pd.Series
    mc_se: pd.Series
    notes: pd.Series
    covariance: pd.DataFrame
    loglik: Marginal
    converged: bool
    warnings: list[str]
    cost: int
    seed: int
    starts: pd.DataFrame
    ranges: pd.DataFrame
    noise_scales: list[str]
    observations: int
    data_digest: str
    settings: dict[str, Any]
    versions: dict[str, str]
    robust_covariance: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def free(self) -> pd.Index:
        """The parameters that were estimated."""
        return self.notes.index[self.notes != FIXED]

    @property
    def effects(self) -> pd.DataFrame:
        """By subject, the mean of each effect given the subject's data."""
        return self.loglik.effects

    @property
    def boundary(self) -> list[str]:
        """The parameters whose estimate lies at the edge of their range."""
        return list(self.notes.index[self.notes == ON_THE_BOUNDARY])

    @property
    def robust_se(self) -> pd.Series:
        """Sandwich standard errors, like `se`. They hold even if the model is wrong, given many subjects.

        They come from how much the subjects differ, or the groups if effects are shared. So they are NaN, with a
        warning, unless there are more of those than estimates.
        """
        return pd.Series(np.sqrt(np.diag(found := self._robust())), found.index, float).reindex(self.se.index)

    def _robust(self) -> pd.DataFrame:
        if self.robust_covariance.empty and not self.covariance.empty:
            units = len(self.loglik.by_subject)
            cause = (
                f"they need more independent subjects or groups than estimates, and it has {units}. Use `se`"
                if units <= len(self.covariance)
                else "it has not converged, or was saved by a release without them. Fit again, with start=fit"
            )
            warnings.warn(f"This fit has no sandwich errors: {cause}.", stacklevel=3)
        return self.robust_covariance

    @property
    def aic(self) -> float:
        """Its Monte Carlo error is twice that of `loglik`."""
        return 2 * len(self.free) - 2 * self.loglik.value

    @property
    def bic(self) -> float:
        """With the number of observations as the sample size. Its Monte Carlo error is twice that of `loglik`."""
        return math.log(self.observations) * len(self.free) - 2 * self.loglik.value

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals on the natural scale.

        They are symmetric on each parameter's own scale (log or logit), so they stay within its range.

        Parameters
        ----------
        level
            Their confidence.

        Returns
        -------
        pandas.DataFrame
            By name: ``estimate``, ``low``, ``high`` and ``note``. Where there is no standard error the ends are NaN,
            and `sde.profile` gives them.

        Examples
        --------
        >>> fit.intervals(0.9)
        """
        reach = normal_quantile(level) * np.array([-1, 1])
        ends = np.full((2, len(self.se)), np.nan)
        for k, name in enumerate(self.se.index):
            if not np.isnan(self.se[name]):
                scale, value = Scale(*self.ranges.loc[name]), self.estimates[name]
                ends[:, k] = scale.inverse(scale.link(value) + reach * self.se[name] / scale.slope(value))
        return pd.DataFrame({"estimate": self.estimates, "low": ends[0], "high": ends[1], "note": self.notes})

    def derive(
        self, quantities: Mapping[str, Callable[[Any], float]], level: float = 0.95, *, robust: bool = False
    ) -> pd.DataFrame:
        """Functions of the parameters, with standard errors by the delta method.

        Parameters
        ----------
        quantities
            By name, ``lambda p: ...``, where `p` has the estimates and the model's constants.
        level
            Of the intervals. Like `intervals`, they follow the parameters' own scales.
        robust
            Use the sandwich covariance.

        Returns
        -------
        pandas.DataFrame
            By name: ``estimate``, ``se``, ``low`` and ``high``. Parameters that are fixed or on a boundary count as
            known. The Monte Carlo error is left out; it is about the share of `se` that `mc_se` is.

        Examples
        --------
        >>> fit.derive({"half_life": lambda p: np.log(2) / p.r})
        """
        covariance = self._robust() if robust else self.covariance
        scales = {name: Scale(*self.ranges.loc[name]) for name in covariance.index}
        unknown = self.free.difference([*covariance.index, *self.boundary])
        values = self.settings["start"] | self.estimates.to_dict()
        return derived(quantities, values, scales, covariance.to_numpy(), list(unknown), normal_quantile(level))

    def values_for(self, parameters: Mapping[str, Parameter]) -> dict[str, float]:
        """The estimates of a model's parameters. Its constants stay as they are, unless the fit held them too."""
        return {
            name: float(value)
            for name, value in self.estimates.items()
            if name in parameters and (parameters[name].estimated or self.notes[name] == FIXED)
        }

    def check_data(self, data: Data) -> None:
        """Refuse data other than those that were fitted."""
        if digest_of(data) != self.data_digest:
            raise DataError(
                "These observations are not the ones that the fit was made to. Give the same data, or fit again."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every field to a JSON file, for `sde.load`. An interrupted write leaves any earlier file as it was."""
        write_parts(path, fit=self, loglik=self.loglik)

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"estimate": self.estimates, "se": self.se, "mc_se": self.mc_se, "note": self.notes})

    def _shown(self) -> tuple[str, pd.DataFrame, list[str]]:
        """A title, the table as text, and the lines below it."""

        def digits(values: pd.Series, count: int) -> pd.Series:
            return values.map(lambda value: "" if np.isnan(value) else f"{value:.{count}g}")

        loglik, verdict = self.loglik, "converged" if self.converged else "NOT CONVERGED"
        title = f"Maximum-likelihood fit to {count_of(len(loglik.settings), 'subject')}: {verdict}"
        numbers = {"estimate": digits(self.estimates, 5), "std. error": digits(self.se, 3)}
        table = pd.DataFrame(numbers | {"MC error": digits(self.mc_se, 2), "": self.notes})
        aic = plus_minus(self.aic, 2 * loglik.se)
        lines = [f"Log-likelihood {plus_minus(loglik.value, loglik.se)}, AIC {aic}, seed {self.seed}"]
        if loglik.leaves_out:
            lines.append(f"Not included: the error from {listed(loglik.leaves_out)}")
        return title, table, lines + warning_lines(self.warnings)

    def __repr__(self) -> str:
        title, table, below = self._shown()
        width = max(map(len, table.index), default=0)
        rows = [("", *table.columns), *table.itertuples()]
        lines = (f"  {name:<{width}} {a:>11} {b:>11} {c:>9}  {note}".rstrip() for name, a, b, c, note in rows)
        return "\n".join([title, *lines, *below])

    def _repr_html_(self) -> str:
        title, table, below = self._shown()
        return f"<p>{title}</p>{table.to_html()}<p>{'<br>'.join(map(html.escape, below))}</p>"


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote, in this or any earlier release.

    Parameters
    ----------
    path
        Of the JSON file.

    Returns
    -------
    Fit

    Examples
    --------
    >>> fit.save("soybean.json")
    >>> sde.load("soybean.json").estimates
    """
    parts = read_parts(path)
    return Fit(**parts["fit"], loglik=Marginal(**parts["loglik"]))


def checked_theta(lik: Likelihood, values: Values) -> np.ndarray:
    """θ for this likelihood. What is said of a fit must rest on no starting value."""
    if not isinstance(lik, Likelihood):
        raise ValueError(f"This takes an sde.Likelihood(model, data), not {type(lik).__name__}.")
    estimated = [name for name, each in lik.model.population.parameters.items() if each.estimated]
    if isinstance(values, Fit) and (missing := [name for name in estimated if name not in values.estimates]):
        raise ModelError(
            f"The fit has no estimate of {listed(missing)}, so it is of another model. Give the model that was "
            "fitted or, to keep this one's starting values for those, pass fit.estimates."
        )
    return lik.study.theta(values)
