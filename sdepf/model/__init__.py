"""What the user writes: states, equations, parameters and effects, traced into expression graphs."""

from .distributions import Distribution, Exact, LogNormal, Normal
from .model import Dose, Model
from .parameters import Effect, fraction, positive, real

__all__ = ["Distribution", "Dose", "Effect", "Exact", "LogNormal", "Model", "Normal", "fraction", "positive", "real"]
