"""A model bound to data."""

from .study import MAX_STEPS, Study

__all__ = ["MAX_STEPS", "Study"]
