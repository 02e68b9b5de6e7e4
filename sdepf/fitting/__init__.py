"""Maximum likelihood: Newton's method on derivatives whose Monte Carlo error is known."""

from .driver import fit
from .result import Fit

__all__ = ["Fit", "fit"]
