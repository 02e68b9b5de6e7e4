"""The two levels put together: integrate within each subject, then multiply."""

from .likelihood import Likelihood
from .results import Conditional, Marginal

__all__ = ["Conditional", "Likelihood", "Marginal"]
