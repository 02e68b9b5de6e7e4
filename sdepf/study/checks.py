"""Parameter values that no path could make valid, such as a negative SD, named before anything is run."""

import itertools
from collections.abc import Iterator

import numpy as np

from sdepf_kernels import layout
from sdepf_kernels.layout import DOSE, OBSERVE, START

from ..errors import DataError, ModelError, listed
from ..model import Binomial
from ..model.censoring import ABOVE, Censored
from ..model.distributions import Requirement, above_zero, not_negative
from ..model.dosing import INTERVAL, MODELLED_DURATION, MODELLED_RATE
from ..model.expression import Expr, call
from ..model.operations import JUMPS
from ..model.tracing import flatten
from ..model.walks import depend_on, evaluate, in_order, labels, nodes_of
from .binding import column_values
from .timeline import Timeline


def _requirements(study: Timeline) -> Iterator[tuple[str, Requirement, np.ndarray]]:
    """Each with whose it is, and the records to which it applies."""
    model, kind, target = study.model, study.kind, study.records[:, layout.TARGET]
    seen = (kind == OBSERVE) & ~study.added
    for k, output in enumerate(model.outputs.values()):
        yield from (("the observation", each, seen & (target == k)) for each in output.requirements)
    yield from ((*each, kind == START) for each in model.start_requirements())
    steady = [each for each in model.move_requirements() if not labels([each[1].value], "time")]
    yield from ((*each, np.append(study.gaps[1:] > 0, False)) for each in steady)
    for k, (cmt, route) in enumerate(list(model.doses.items())[: model.inputs]):
        whose, own, rate = f"the dose into CMT {cmt}", (kind == DOSE) & (target == k), study.records[:, layout.RATE]
        yield whose, not_negative("lag", route.lag), own
        yield whose, not_negative("bioavailability", route.bioavailability), own & (rate != 0)
        yield whose, above_zero("rate", route.rate), own & (rate == MODELLED_RATE)
        yield whose, not_negative("duration", route.duration), own & (rate == MODELLED_DURATION)
        lag = route.timing()[0]
        within = Requirement("lag", lag, lag < INTERVAL, "at steady state it must be shorter than II")
        yield whose, within, own & (study.records[:, layout.INTERVAL] > 0)


def check_values(study: Timeline, theta: np.ndarray, parameters: np.ndarray) -> None:
    """`parameters` are a subject's at θ, without effects."""
    names = study.model.population.declared
    for whose, (what, value, holds, rule), applies in _requirements(study):
        records = np.flatnonzero(applies)
        if labels([value], "state"):
            continue
        values, valid = (
            np.broadcast_to(evaluate(each, study.symbols(parameters, records)), records.shape)
            for each in (value, holds)
        )
        if not valid.all():
            worst = int(np.argmin(valid))
            causes = [f"{names[j]!r} = {theta[j]:g}" for j in labels([value], "parameter") if j < len(names)]
            place = study.where(records[worst])
            raise ModelError(
                f"The {what} of {whose} is {values[worst]:g} for s{place[1:]}, but {rule}. Change "
                + (
                    f"{listed(causes)}; sde.positive(...) keeps a parameter above 0."
                    if causes
                    else "it or its formula."
                )
            )


def _in_covariates(roots: list[Expr]) -> list[Expr]:
    """The largest parts of these formulas that rest on covariates and not on the path, and that nothing guards."""
    nodes = in_order(roots)
    leaves = {node.op for node in nodes if not node.args} - {"constant", "parameter", "covariate"}
    moves = dict(zip(nodes, np.any([depend_on(nodes, kind) for kind in (*leaves, "state")], axis=0), strict=True))
    reached = set(roots)
    for node in reversed(nodes):
        if node in reached and moves[node] and node.op not in ("where", *JUMPS, "maximum", "minimum"):
            reached.update(node.args)
    fixed = [node for node in nodes if node in reached and not moves[node]]
    return list(itertools.compress(fixed, depend_on(fixed, "covariate")))


def check_covariates(study: Timeline, parameters: np.ndarray) -> None:
    """No formula may be undefined for a covariate's value, as a power of -99 is."""
    model, kind, target = study.model, study.kind, study.records[:, layout.TARGET]
    moves = np.append(study.gaps[1:] > 0, False)
    rates = model.move_requirements()
    uses = [(f"the {what} of {whose}", [call("checked", value)], moves) for whose, (what, value, _, _) in rates]
    uses += [("the drift or the noise", model.dynamics, moves)]
    uses += [("the initial state", flatten(model.initial), kind == START)]
    for what, parts, of_kind in (("the observation", model.outputs, OBSERVE), ("the dose", model.doses, DOSE)):
        uses += [(what, flatten(each), (kind == of_kind) & (target == k)) for k, each in enumerate(parts.values())]
    for what, roots, applies in uses if model.covariates else ():
        for part in _in_covariates(roots):
            undefined = np.isnan(evaluate(part, study.symbols(parameters, applies)))
            if undefined.any():
                raise _undefined(study, what, part, parameters, np.flatnonzero(applies)[undefined.argmax()])


def _undefined(study: Timeline, what: str, part: Expr, parameters: np.ndarray, record: int) -> DataError:
    symbols, data = study.symbols(parameters, record), study.data
    origin = next(node for node in in_order([part]) if node.args and np.isnan(evaluate(node, symbols)))
    found = {node.label: symbols[node] for node in nodes_of([origin], "covariate") if isinstance(node.label, str)}
    rows = data.records[data.records["subject"] == study.owners[record]]
    for name, value in found.items():  # the record may have its value from another row
        has_it = data.records.index[column_values(data, name) == value]
        rows = rows[rows.index.isin(has_it)] if rows.index.isin(has_it).any() else rows
    values = listed(f"{name} is {value:g}" for name, value in found.items()) or "these parameters hold"
    problem = f"{what} is negative" if origin.op == "checked" else f"a {origin.op} in {what} is undefined"
    return DataError(
        f"{data.where(rows.index[0])}: {values}, for which {problem}. Correct the value, leave the cell empty if it "
        "is missing, or change the formula."
    )


def check_trials(study: Timeline) -> None:
    """No count may pass a number of trials that the data give."""
    for k, output in enumerate(study.model.outputs.values()):
        whole, above = (output.whole, output.side == ABOVE) if isinstance(output, Censored) else (output, False)
        if isinstance(whole, Binomial) and not labels([whole.n], "state", "parameter"):
            records = np.flatnonzero((study.kind == OBSERVE) & (study.records[:, layout.TARGET] == k))
            trials = np.broadcast_to(
                evaluate(whole.n, study.symbols(np.zeros(study.model.population.width), records)), records.shape
            )
            least = study.records[records, layout.VALUE] + (above if above or whole is output else -1)
            if (least > trials).any():
                worst = int(np.argmax(least > trials))
                raise DataError(
                    f"{study.data.where(study.source[records[worst]])}: the count is {least[worst]:g}"
                    f"{' or more' * above}, but {type(whole).__name__} allows at most {trials[worst]:g} here. "
                    "Correct it, or the number of trials."
                )


def check_gaps(study: Timeline) -> None:
    """A chain in discrete time moves a whole number of times."""
    broken = abs(study.gaps - np.round(study.gaps)) > 1e-6
    if getattr(study.model, "in_discrete_time", False) and broken.any():
        raise DataError(
            f"{study.data.where(study.source[broken][0])}: this record is {study.gaps[broken][0]:g} after the one "
            "before, but the chain moves once per unit of time. Give whole times, or `rates` in place of `transitions`."
        )
