"""What the timetable asks about a model's functions of time: see `sdepf_kernels.cuts`."""

import math

from sdepf_kernels.cuts import ANSWER, MASSES
from sdepf_kernels.cuts import BRANCHES_AT as BRANCHES_ROW

from ..model import Model
from ..model.expression import ONE, TIME, Expr, call, greatest, least, where
from ..model.intervals import Enclosure
from ..model.switches import BRANCHES_AT, of_time_alone
from ..model.walks import in_order, labels, substitute
from .equations import Assignments, assign
from .symbols import FIRST, STEP, symbols, time_within

# For the few paths that place the cuts, and then for any: the slack lets paths near those keep the same pieces.
BENDING = (1.25, 3.0)  # a piece's length times the range of a term's slope, over the term's size
NEGLIGIBLE = (1e-10, 1e-6)  # of a term's mass: a piece that can hide no more needs no resolving
NOTHING = 1e-200  # a mass, until one has been seen
OVERWHELMING = 1e9  # an exponential so large within a formula, as in a logistic function, has ceased to matter
SATURATING = ("tanh", "erf", "erfc", "arctan", "log_ndtr")


def _asked(answers: Assignments) -> Assignments:
    return assign(answers, substitute(answers.values(), {BRANCHES_AT: Expr("guide", label=BRANCHES_ROW)}))


def time_to_switch(model: Model) -> Assignments:
    """A time for which no margin can reach 0, if that is within the interval."""
    enclosure, times = Enclosure(model.margins, TIME, TIME + STEP), []
    for margin in model.margins:
        slope = enclosure.of_slope(margin).low
        time = where(slope >= 0, math.inf, where(slope < 0, margin / -slope, 0))
        times.append(where(call("isfinite", margin), time, math.inf))  # else it is on a branch that is not taken
    return _asked({Expr("guide", label=ANSWER): least(times)})


def _bent_within(nodes: list[Expr]) -> list[Expr]:
    """The nodes that are more than a linear combination of their arguments."""
    timed = set(of_time_alone(nodes))

    def is_bent(node: Expr) -> bool:
        varies = [arg in timed for arg in node.args]
        if node.op in ("multiply", "divide"):
            return varies[1] and (varies[0] or node.op == "divide")
        return node.op not in ("time", "add", "subtract", "negative", "where")

    return [node for node in nodes if node in timed and is_bent(node)]


def time_terms(model: Model) -> list[Expr]:
    """The smooth functions of time. Each is resolved on its own scale, so that none can hide behind another."""
    terms = _bent_within(in_order(model.dynamics)) if model.is_cut else []
    # Beside its limit, the approach to it would look like nothing.
    return terms + [1 / (1 + term.args[0] ** 2) for term in terms if term.op in SATURATING]


def resolution(model: Model) -> Assignments:
    """Whether every term is near enough to a straight line over the piece; and the largest mass seen of each."""
    terms, times = time_terms(model), [time_within(along) for along in (0, 0.5, 1)]
    nested = set(in_order(arg for term in terms for arg in term.args))
    enclosure, masses = Enclosure(terms, times[0], times[-1]), symbols("guide", len(terms), MASSES)
    at_begin, at_middle, at_end = (substitute(terms, {TIME: time}) for time in times)
    all_resolved, new_masses = ONE, []
    for term, known, *values in zip(terms, masses, at_begin, at_middle, at_end, strict=True):
        (low, high), slope = enclosure.of(term), enclosure.of_slope(term)
        is_inner_exp = term.op == "exp" and term in nested
        size = greatest(map(abs, values))
        # What lies between two points is at least this, unless the piece is too long to say.
        lowest = call("minimum", call("minimum", abs(values[1]), abs(values[2])), 1 if is_inner_exp else math.inf)
        is_straight = STEP * (slope.high - slope.low) <= where(FIRST, *BENDING) * size
        mass = where(is_straight & (STEP * lowest > known) & call("isfinite", lowest), STEP * lowest, known)
        resolved = is_straight | (STEP * (high - low) <= where(FIRST, *NEGLIGIBLE) * mass + NOTHING)
        resolved |= (is_inner_exp & (low > OVERWHELMING)) | (values[1] != values[1])
        all_resolved &= resolved
        new_masses.append(mass)
    return _asked({Expr("guide", label=ANSWER): all_resolved} | assign(masses, new_masses))


def moving_parameters(model: Model) -> list[int]:
    """Those on which the pieces of a gap depend."""
    inputs = [each for route in list(model.doses.values())[: model.inputs] for each in route[1:]]
    return labels(substitute(inputs + model.margins + time_terms(model), model.by_occasion()), "parameter")
