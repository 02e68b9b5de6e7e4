"""The inner level: one subject's likelihood with its effects held fixed."""

from .filters import Bootstrap, Guided
from .kalman import Kalman
from .method import InnerMethod, Nodes, Runs

__all__ = ["Bootstrap", "Guided", "InnerMethod", "Kalman", "Nodes", "Runs"]
