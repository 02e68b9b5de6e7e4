"""Compiling generated source once per machine."""

import functools
import hashlib
import os
import sys
import tempfile
import threading
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba

from sdepf_kernels import jit
from sdepf_kernels.layout import Program

from ..model.expression import Expr, labels
from .equations import Equations
from .source import write_function

_lock = threading.Lock()


def _saved(name: str, source: str) -> Path | None:
    """Numba caches only what has a file. Returns None if the cache folder cannot be written."""
    try:
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(os.environ.get("SDEPF_CACHE_DIR") or Path(base, "sdepf")).absolute()
        path = folder / f"{name}.py"
        if not path.exists():  # writing it again would make Numba compile it again
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".part", delete=False) as part:
                part.write(source)
            os.replace(part.name, path)
    except (OSError, RuntimeError):
        return None
    return path if os.access(folder, os.W_OK) else None


@functools.cache  # also keeps the machine code alive for as long as its address may be used
def _compiled(source: str) -> Any:
    name = "sdepf_generated_" + hashlib.sha256((jit.DIGEST + source).encode()).hexdigest()[:24]
    path = _saved(name, source)
    module = sys.modules[name] = types.ModuleType(name)  # Numba's cache imports it by name
    exec(compile(source, path or name, "exec"), vars(module))
    return numba.cfunc(jit.MODEL_FUNCTION, cache=path is not None, **jit.OPTIONS)(module.function)


@dataclass(frozen=True)
class CompiledProgram:
    """A program as source, which can be pickled; `load` compiles it or finds it in a cache."""

    sources: tuple[str, ...]
    sizes: tuple[int, ...]

    def load(self) -> Program:
        with _lock:
            return Program(*(_compiled(source).address for source in self.sources), *self.sizes)


def _noises(roots: list[Expr]) -> int:
    return max(labels(roots, "noise"), default=-1) + 1


def compile_program(equations: Equations, dosed: bool) -> CompiledProgram:
    """Lay `equations` out on a tile. Without `dosed` the dose function is not needed, and does nothing."""
    states = len(equations.start)
    density = states + equations.parameters
    start, _ = write_function(dict(enumerate(equations.start)), states)
    step, scratch = write_function(dict(enumerate(equations.step)), states, scratch=density + 1)
    dose, _ = write_function(dict(enumerate(equations.dose if dosed else [])), states)
    observe, _ = write_function({**dict(enumerate(equations.observe)), density: equations.log_density}, states)
    sizes = states, equations.parameters, density + 1 + scratch, _noises(equations.start), _noises(equations.step)
    return CompiledProgram((start, step, dose, observe), sizes)
