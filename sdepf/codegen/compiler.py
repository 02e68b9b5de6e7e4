"""Compiling generated source once per machine."""

import functools
import struct
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdepf_kernels import jit
from sdepf_kernels.layout import GUIDE_LANES, LANES, Functions, Program
from sdepf_kernels.timetable import BEGINS, INPUTS, LENGTH

from ..errors import TooLarge
from ..model import Model
from ..model.expression import ONE, TIME, ZERO, Expr, expression
from ..model.switches import BRANCHES_AT
from ..model.walks import labels
from .adjoints import with_backward_pass
from .bytecode import write_bytecode
from .cuts import moving_parameters, resolution, time_terms, time_to_switch
from .equations import Assignments, Equations, Events, assign, by_target, replaced
from .hoisting import with_constants
from .source import Cases, TileLayout, write_function
from .symbols import FIRST, LAST, STEP, TARGET, noise_in, symbols

#: Source, and the code for it to interpret if it is an interpreter.
Function = tuple[str, bytes]

# Operations in one loop and in one function, at about a millisecond each. A larger function is interpreted.
MOST_IN_LOOP, MOST_COMPILED = 1_500, 2_500
STORE = 3  # operations: the time to compile grows faster with what a loop writes
MAX_OPERATIONS = 10**7  # in one function
MOST_IN_QUESTION = 20_000  # those are always compiled

_lock = threading.Lock()


# This also keeps the machine code alive for as long as its address may be used.
_compiled = functools.cache(jit.model_function)


@functools.cache  # likewise
def _callable(function: Function) -> np.ndarray:
    """What `jit.call` takes the address of."""
    source, code = function
    return np.frombuffer(struct.pack("=Q", _compiled(source).address) + code, np.uint8)


def _address(function: Function | None) -> int:
    return _callable(function).ctypes.data if function else 0


@dataclass(frozen=True)
class CompiledProgram:
    """A program as source, which can be pickled; `load` compiles it or finds it in a cache."""

    functions: list[tuple[list[Function], list[int]]]  # with their numbers of normals
    questions: dict[str, Function | None]  # of the timetable
    sizes: dict[str, Any]

    def load(self) -> Program:
        with _lock:
            loaded = [Functions(*map(_address, functions), *noises) for functions, noises in self.functions]
            questions = {name: _address(each) for name, each in self.questions.items()}
        return Program(loaded[0], loaded[len(loaded) // 2], loaded[-1], **questions, **self.sizes)


def _questions(model: Model, columns: dict[Expr, Expr], rows: TileLayout) -> dict[str, Function | None]:
    """The functions that the timetable calls for one lane, whose parameters it passes as the anchor."""
    timings = [route.timing() for route in list(model.doses.values())[: model.inputs]]
    answers = {
        "timing": timings and assign(symbols("guide", 3), map(by_target, zip(*timings, strict=True))),
        "switching": model.margins and time_to_switch(model),
        "resolving": time_terms(model) and resolution(model),
    }
    parameters = assign(symbols("parameter", rows.parameters), symbols("anchor", rows.parameters))

    def written(answer: Assignments) -> Function:
        cases = Cases([replaced(replaced(answer, columns), parameters)])
        if (size := _size(cases)) > MOST_IN_QUESTION:
            raise TooLarge(
                f"Bounding the model's functions of t takes {size:,} operations; the limit is {MOST_IN_QUESTION:,}. "
                "Give them as covariates in the data, or name a dt."
            )
        return write_function(cases, rows)[0], b""

    return {name: written(answer) if answer else None for name, answer in answers.items()}


def _size(cases: Cases) -> int:
    return sum(max(len(node.args) - 1, 1) for node in cases.nodes()) + STORE * sum(map(len, cases.changes()))


def _apart_from_first(cases: Cases) -> Cases:
    """Where nothing is hoisted, later steps would work out what only the first needs."""
    if len(cases.assignments) > 1 or not labels(cases.assignments[0].values(), "first"):
        return cases
    return Cases([replaced(cases.assignments[0], {FIRST: value}) for value in (ZERO, ONE)], FIRST)


def _write(all_cases: list[Cases], rows: TileLayout) -> tuple[list[Function], int, int]:
    """The functions, and the scratch rows and registers that they need."""
    sizes = np.array([_size(each) for each in all_cases])
    if sizes.max() > MAX_OPERATIONS:
        raise TooLarge(
            f"One step of this method takes {sizes.max():,} operations for this model; the limit is "
            f"{MAX_OPERATIONS:,}. Use fewer states, or Bootstrap with sde.outer.MonteCarlo, which carry no "
            "covariance matrix."
        )
    functions, scratch, registers = list[Function](), 0, 0
    for k, cases in enumerate(all_cases):
        if sizes[k] <= MOST_COMPILED and all(_size(Cases([each])) <= MOST_IN_LOOP for each in cases.assignments):
            source, kept = write_function(cases, rows)
            functions.append((source, b""))
            scratch = max(scratch, kept)
        else:
            source, code, used = write_bytecode(_apart_from_first(cases), rows)
            functions.append((source, code))
            registers = max(registers, used)
    return functions, scratch, registers


def compile_program(equations: Equations, model: Model, dosed: bool) -> CompiledProgram:
    """Lay `equations` out on a tile. Unless the data are `dosed`, the dose functions are left empty."""
    columns = {Expr("covariate", label=name): Expr("covariate", label=j) for j, name in enumerate(model.covariates)}
    columns |= replaced(model.by_occasion(), columns)
    own_time = bool(model.inputs or moving_parameters(model))
    begins, length = Expr("clock", label=BEGINS), Expr("clock", label=LENGTH)
    clock = {TIME: begins + TIME * length, STEP: STEP * length} if own_time else {}
    clock |= replaced({BRANCHES_AT: TIME + STEP / 2}, clock)
    all_events = [
        Events(
            replaced(start, columns),
            replaced(step, columns | clock),
            *(replaced(each, columns) for each in (dose if dosed else {}, seen)),
        )
        for start, step, dose, seen in (equations.particle, *equations.guiding)
    ]
    if equations.wants_slopes:
        equations = with_backward_pass(replace(equations, particle=all_events[0]))
        all_events = [equations.particle, *equations.guiding]
    first_constant = equations.parameters + 1 + (INPUTS + 2 * model.inputs) * own_time
    all_events, constants = with_constants(all_events, first_constant)
    lanes = GUIDE_LANES if equations.guide_rows else LANES
    rows = TileLayout(equations.states, equations.parameters, equations.states + first_constant + constants, lanes)

    all_cases, noises = list[Cases](), []
    for k, (start, step, dose, observe) in enumerate(all_events):
        stepping = Cases([step], hoists=True)
        if equations.mixes is not None and not k:  # only a gap's last step pays for aiming
            stepping = Cases([replaced(step, {LAST: value}) for value in (ZERO, ONE)], LAST, hoists=True)
        if equations.wants_slopes and k:  # going back, a piece's first step comes last, too late for hoisting
            stepping = _apart_from_first(stepping)._replace(hoists=False)
        observing = Cases([replaced(observe, {TARGET: expression(j)}) for j in range(len(model.outputs))], TARGET)
        start = start if k < 2 else {}  # the backward pass begins nothing
        all_cases += [Cases([start]), stepping, Cases([dose]), observing]
        noises.append([len(noise_in(list(each.values()))) for each in (start, step)])
    functions, scratch, registers = _write(all_cases, rows)
    sizes = {
        "states": rows.states,
        "parameters": rows.parameters,
        "rows": rows.scratch + scratch,
        "guide_rows": equations.guide_rows,
        "path_rows": equations.path_rows,
        "registers": registers,
        "inputs": model.inputs,
        "own_time": int(own_time),
        "time_terms": len(time_terms(model)),
        "mixes": -1 if equations.mixes is None else equations.mixes,
        "settled": equations.settled,
    }
    in_fours = [(functions[4 * k : 4 * k + 4], each) for k, each in enumerate(noises)]
    return CompiledProgram(in_fours, _questions(model, columns, rows), sizes)


def functions_loaded() -> int:
    """How many generated functions this process has compiled or read from the cache."""
    return _compiled.cache_info().currsize
