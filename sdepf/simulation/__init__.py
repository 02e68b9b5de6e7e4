"""Drawing new data from a model."""

from .simulate import simulate

__all__ = ["simulate"]
