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

from sdepf_kernels import jit
from sdepf_kernels.layout import GUIDE_LANES, LANES, Functions, Program

from .equations import Equations
from .hoisting import with_constants
from .source import Rows, write_function
from .symbols import noise_in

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
    return jit.model_function(module.function, cache=path is not None)


@dataclass(frozen=True)
class CompiledProgram:
    """A program as source, which can be pickled; `load` compiles it or finds it in a cache."""

    functions: list[tuple[list[str], list[int]]]  # sources, and numbers of normals
    sizes: tuple[int, ...]

    def load(self) -> Program:
        with _lock:
            loaded = [
                Functions(*(_compiled(each).address for each in sources), *noises) for sources, noises in self.functions
            ]
        particle, scout, backward = loaded if len(loaded) > 1 else loaded * 3
        return Program(particle, scout, backward, *self.sizes)


def compile_program(equations: Equations, dosed: bool) -> CompiledProgram:
    """Lay `equations` out on a tile. Unless the data are `dosed`, the dose functions are left empty."""
    all_events = [events if dosed else events._replace(dose={}) for events in (equations.particle, *equations.guiding)]
    all_events, constants = with_constants(all_events, equations.parameters + 1)  # after the density's row
    lanes = GUIDE_LANES if equations.guide_rows else LANES
    rows = Rows(equations.states, equations.parameters, equations.states + equations.parameters + 1 + constants, lanes)
    functions, scratch = [], 0
    for events in all_events:
        sources, kept = zip(*(write_function(each, rows, hoist=each is events.step) for each in events), strict=True)
        functions.append((list(sources), [len(noise_in(list(each.values()))) for each in (events.start, events.step)]))
        scratch = max(scratch, *kept)
    return CompiledProgram(
        functions, (rows.states, rows.parameters, rows.scratch + scratch, equations.guide_rows, equations.path_rows)
    )
