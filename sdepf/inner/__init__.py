"""The inner level: one subject's likelihood with its effects held fixed."""

from .bootstrap import Bootstrap
from .kalman import Kalman
from .protocol import InnerMethod, Nodes, Runs

__all__ = ["Bootstrap", "InnerMethod", "Kalman", "Nodes", "Runs"]
