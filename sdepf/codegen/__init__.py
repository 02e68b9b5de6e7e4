"""From a traced model to machine code: equations, then Numba source, then a cached program."""

from .compiler import CompiledProgram, compile_program
from .equations import SCHEMES, Equations, particle_equations
from .moments import forecast_equations, moment_equations

__all__ = ["SCHEMES", "CompiledProgram", "Equations", "compile_program", "forecast_equations", "moment_equations", "particle_equations"]
