"""The inner level: one subject's likelihood with its effects held fixed."""

from .filters import Bootstrap, Guided
from .forward import Forward
from .grid import Grid
from .kalman import Kalman
from .laplace import Laplace
from .mesh import Mesh
from .method import InnerMethod, Nodes, Runs
from .own import OwnMethod

__all__ = [
    "Bootstrap",
    "Forward",
    "Grid",
    "Guided",
    "InnerMethod",
    "Kalman",
    "Laplace",
    "Mesh",
    "Nodes",
    "OwnMethod",
    "Runs",
]
