"""Maximum likelihood: Newton's method on derivatives whose Monte Carlo error is known."""

from ..model.space import Values
from .driver import fit
from .result import Fit, checked_theta, load
from .starts import as_start

__all__ = ["Fit", "Values", "as_start", "checked_theta", "fit", "load"]
