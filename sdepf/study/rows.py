"""A table's rows in a model's terms: their periods, targets and columns."""

import numpy as np

from ..errors import DataError, listed
from ..model import MarkovModel, Model, forms
from ..model.censoring import ABOVE, Variant
from ..model.forms import Line
from ..model.walks import labels
from .added import Risk, risks_of, sampled, to_score, to_simulate
from .ambiguity import refuse_ambiguity
from .beginnings import beginnings
from .binding import Binding
from .doses import dose_routes, inputs_among, known_delays
from .events import BoundRows
from .observations import named_outputs, output_targets, scorable, with_variants


def bound_rows(
    binding: Binding, occasions: dict[str, int], scored: bool
) -> tuple[Model, BoundRows, list[int], list[Risk]]:
    """The extended model, the rows in its terms, the output that each variant stems from, and what follows events."""
    model, table = binding.model, binding.data.records
    subject, time, restarts = table["subject"].to_numpy(), table["TIME"].to_numpy(), table["reset"] | table["SS"]
    period = np.cumsum(restarts.to_numpy() | (np.diff(subject, prepend=-1) != 0)) - 1
    table = table.assign(period=period)
    wanted = "observation" if scored or (table["kind"] == "observation").any() else "missing"
    observed, dosed = ((table["kind"] == each).to_numpy(copy=True) for each in (wanted, "dose"))

    target, routes = np.full(len(table), np.nan), dose_routes(binding, table[dosed])
    target[observed] = output_targets(binding, table[observed])
    refuse_ambiguity(binding)
    if scored:
        observed[observed] = scorable(binding, table[observed], target[observed])
    target[observed], variants = with_variants(binding, table[observed], target[observed], scored)
    inputs = inputs_among(model, table[dosed], routes)
    needs = map(tuple, (variants, inputs, occasions.items(), _varying_linearly(binding)))
    extended = forms.extended(model, *needs, bool(table["SS"].any()))
    target[dosed] = np.array([list(extended.doses).index(cmt) for cmt in model.doses], int)[routes]

    # A constant infusion has no interval of its own; any length will do to cut it by.
    gaps = np.diff(time)[(np.diff(time) > 0) & (np.diff(period) == 0)]
    interval = np.where(table["SS"], np.where(table["II"] > 0, table["II"], np.median(gaps) if gaps.size else 1), 0)
    begins = beginnings(binding, table, time - interval)
    covariates = np.array([binding.covariate(each) for each in extended.covariates]).reshape(-1, len(table)).T
    columns = [np.where(dosed, table["AMT"], table["DV"]), target, table["LIMIT"], table["RATE"], table["DUR"]]
    fields = np.column_stack([np.maximum(time, begins), *columns, interval, covariates])
    following = np.arange(len(table)) + np.append(np.diff(period) == 0, False) * (binding.data.covariates == "next")
    opening = covariates.copy()
    for k, line in ((k, each) for k, each in enumerate(extended.covariates) if isinstance(each, Line)):
        opening[:, k] = 0 if line.power else covariates[:, extended.covariates.index(line.column)]

    repeats = table["ADDL"].to_numpy(int), table["II"].to_numpy()
    delays = known_delays(extended, fields, dosed)
    timing = *repeats, delays, np.arange(len(table)), np.zeros(len(table), bool)
    rows = BoundRows(subject, period, begins, observed, dosed, fields, opening, covariates[following], *timing)
    risks: list[Risk] = []
    if model.restarting:
        outputs = np.where(sampled(binding.data), np.nan_to_num(named_outputs(binding, table), nan=-1), np.nan)
        risks = risks_of(model, rows, outputs)
        none = {
            each.output: list(extended.outputs).index(Variant(each.output, ABOVE, 0, 0)) for each in risks if scored
        }
        sides = table["CENS"].to_numpy()
        rows = to_score(model, rows, outputs, sides, none) if scored else to_simulate(model, rows, outputs, risks)
    return extended, rows, [each.output for each in variants], risks


def _varying_linearly(binding: Binding) -> list[str]:
    names = labels(binding.model.dynamics, "covariate") if binding.data.covariates == "linear" else []
    linear = [name for name in names if isinstance(name, str) and binding.covariate(Line(name, 1)).any()]
    if linear and isinstance(binding.model, MarkovModel):
        raise DataError(
            f"A chain's rates are constant between rows, so {listed(linear)} cannot change linearly. Read the table "
            'with covariates="previous", and add rows where that is too coarse.'
        )
    return linear
