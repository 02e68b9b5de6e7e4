"""The memory layout that the kernels and the generated functions agree on.

Work is done on a *tile*: up to `LANES` independent particles side by side, small enough for the
first-level cache. Its rows are the states, the parameters, the log-density of the last observation,
and scratch. Every lane has its own parameters, so one vector loop can span several filters. Rows lie
a constant `STRIDE` apart, which lets the compiler see that they do not overlap.
"""

from typing import NamedTuple

from .jit import Floats, Integers

LANES = 256
STRIDE = LANES + 16  # not a power of two, or all rows would compete for the same cache lines
VECTOR = 8  # lanes in use are rounded up to this, to spare the loops their scalar tails

START, OBSERVE, DOSE, PASS = range(4)  # what happens at a record
TIME, VALUE, TARGET, COVARIATES = range(4)  # columns of a record; VALUE is DV or AMT


class Program(NamedTuple):
    """A compiled model: the addresses of four `jit.MODEL_FUNCTION`, and the sizes that they assume."""

    start: int
    step: int
    dose: int
    observe: int
    states: int
    parameters: int
    rows: int
    start_noises: int
    step_noises: int


class Schedule(NamedTuple):
    """The records of all subjects, end to end. A subject's first record is its START."""

    first: Integers  # subject i owns records first[i] to first[i + 1] - 1
    kind: Integers
    steps: Integers  # equal steps from the previous record to this one
    records: Floats
