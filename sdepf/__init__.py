"""Likelihoods and fits for mixed-effects stochastic differential equations."""

from . import datasets, inner, outer
from .data import Data, read_data
from .errors import DataError, ModelError
from .likelihood import Conditional, Likelihood, Marginal
from .model import Dose, Effect, LogNormal, Model, Normal, fraction, positive, real
from .outer.standalone import Integral, integrate
