"""The inner level alone: one subject, with its effects held fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sdepf_kernels import layout

from ..codegen.equations import by_output
from ..codegen.symbols import VALUE, symbols
from ..errors import ModelError, is_number, suggest
from ..inner.method import QUANTILES, FilterCourse
from ..model.walks import evaluate
from ..study import Study


def held_effects(study: Study, subject: int, b: Mapping[str, Any] | None) -> np.ndarray:
    """The user's b as a vector. An effect within subjects is one number, or a mapping by the occasion's value."""
    population = study.model.population
    if b is not None and not hasattr(b, "items"):
        raise ModelError(f"Give b by parameter name, as in {{'K': 0.1}}, not as {b!r}.")
    known = {term.label: term for term in population.terms + population.discrete}
    values = {}
    for name, value in ({} if b is None else b).items():
        if name not in known:
            raise ModelError(f"{name!r} has no effect. {suggest(name, known, 'parameters with effects')}")
        if not (column := getattr(known[name].effect, "within", None)):
            values[name] = value
            continue
        own = study.occasions[column].query("subject == @subject")
        if hasattr(value, "items") and (unknown := set(dict(value.items())) - set(own["value"])):
            raise ModelError(f"Subject {study.ids[subject]} has no {column} {unknown.pop()!r}. Give one that it has.")
        for occasion, marker in zip(own["occasion"], own["value"], strict=True):
            values[f"{name}[{occasion + 1}]"] = value.get(marker, 0.0) if hasattr(value, "items") else value
    for name, value in values.items():
        if not is_number(value):
            raise ModelError(f"The effect on {name!r} is {value!r}. Give a finite number.")
    return np.array([values.get(name, 0.0) for name in population.effects], float)


def steps_table(study: Study, subject: int, parameters: np.ndarray, course: FilterCourse) -> pd.DataFrame:
    model = study.model
    records = slice(study.first[subject], study.first[subject + 1])
    columns = {"TIME": study.records[records, layout.TIME]}
    if None not in model.outputs:
        columns["DVID"] = study.output_labels(records)
    columns |= {"DV": study.records[records, layout.VALUE], "ess": course.ess, "increment": course.increment}
    for k, state in enumerate(model.states):
        columns[f"{state}_mean"] = course.mean[:, k]
        for level, quantile in zip(QUANTILES, course.quantiles, strict=True):
            columns[f"{state}_q{level * 100:02.0f}"] = quantile[:, k]
    on_dv_scale = by_output(model, lambda each: each.at(VALUE).fitted())
    values = study.symbols(parameters, records)
    values |= dict(zip(symbols("state", len(model.states)), course.mean.T, strict=False))
    for level, quantile in zip(QUANTILES, course.quantiles, strict=True):
        columns[f"fitted_q{level * 100:02.0f}"] = evaluate(on_dv_scale, values | {VALUE: quantile[:, -1]})
    return pd.DataFrame(columns)[study.kind[records] == layout.OBSERVE].reset_index(drop=True)
