"""The outer level: integrals over a standard normal vector z. It knows nothing of SDEs."""

from .rules import AdaptiveGaussHermite, GaussHermite, Laplace, MonteCarlo, OuterRule, Sobol

__all__ = ["AdaptiveGaussHermite", "GaussHermite", "Laplace", "MonteCarlo", "OuterRule", "Sobol"]
