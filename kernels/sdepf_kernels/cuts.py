"""Where the model's functions of time need a piece to end. `sdepf.codegen.cuts` writes what is asked here."""

from .jit import Floats, call, helper, inline
from .layout import Program

SAME_TIME = 1e-12  # relative: 7.9 + 0.3 is 8.2
# The shortest piece: relative to the time, where rounding would blur it; and to the longest, near a time of 0.
BLURRED, DEEPEST = 4e-13, 2.0**-220
ANSWER, BRANCHES_AT, MASSES = range(3)  # the rows of a question; a mass follows for each smooth function of time
MOST_TRIES = 200  # toward one switch; a margin that only touches 0 takes about 100


@inline
def ask(address: int, parameters: Floats, record: Floats, question: Floats, t: float, h: float, strict: bool) -> float:
    """Call a generated function for one set of parameters, which it sees as its anchor."""
    call(address, parameters, parameters, record, question, parameters, parameters, t, h, 1, strict, 0)
    return question[ANSWER, 0]


@inline
def shortest(now: float, longest: float) -> float:
    return max(BLURRED * abs(now), DEEPEST * longest)


@helper
def next_switch(
    program: Program, parameters: Floats, record: Floats, question: Floats, now: float, end: float
) -> float:
    """The first time after `now` at which a comparison or the like changes, or else `end`.

    This is Newton's method with the slope at its worst over the interval ahead, so it cannot pass a switch.
    """
    close = skipped = SAME_TIME * (abs(now) + abs(end))
    while now + skipped < end - close:
        at = question[BRANCHES_AT, 0] = now + skipped
        ahead = end - at
        for _ in range(MOST_TRIES):
            clear = ask(program.switching, parameters, record, question, at, ahead, False)
            at += min(max(clear, 0.0), ahead)
            if at >= end - close:
                return end
            if clear < 1e-4 * close and ahead < close:
                break
            ahead = min(2 * ahead if clear >= ahead else max(clear, ahead / 64), end - at)
        if at > now + 2 * skipped:
            return at
        skipped *= 8  # within rounding of a switch that is only touched, its sign is noise
    return end


@inline
def is_resolved(
    program: Program, parameters: Floats, record: Floats, question: Floats, t: float, h: float, strict: bool
) -> bool:
    """Whether no smooth function of time can do much between a few points of this piece."""
    if not program.resolving:
        return True
    question[BRANCHES_AT, 0] = t + 0.5 * h
    return ask(program.resolving, parameters, record, question, t, h, strict) != 0
