"""Tracing: what a model's functions may do, and the message for what they may not."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import sdepf as sde
from sdepf.model.derivatives import derivatives
from sdepf.model.expression import Expr, expression
from sdepf.model.walks import evaluate

from . import models

FORMULAS = [
    lambda a, b: a**b + a**3 - b**-1.5 + 2**a,
    lambda a, b: np.exp(-a) * np.log(b) / np.sqrt(a + b),
    lambda a, b: np.where((a > b) & ~(b <= 1), np.tanh(a), np.expm1(b)) + (a != b),
    lambda a, b: np.maximum(a, 1) - np.minimum(a, b) * abs(a - b) + np.clip(a, 0.5, 2) + np.sign(a - 1.1),
    lambda a, b: np.sin(a) * np.cos(b) + np.arctan(a) + np.tan(a / 4) + np.arccos(a / 4) + np.arcsinh(b),
    lambda a, b: np.log1p(a) + np.log10(b) + np.logaddexp(a, b) + np.hypot(a, b) + np.cbrt(a) + np.sinh(a) / np.cosh(b),
    lambda a, b: special.expit(a - b) + special.ndtr(a) + special.erf(b) + special.logit(a / 4),
    lambda a, b: a % 0.7 + b // 0.4 + np.ceil(a) + np.heaviside(a - b, 0.5),
    lambda a, b: (np.array([[1.0, 2], [3, 4]]) @ np.array([a, b]) * a).sum(),
]
A, B = Expr("state", label=0), Expr("state", label=1)
values = st.floats(0.05, 3)


@pytest.mark.parametrize("formula", FORMULAS)
@given(values, values)
def test_a_traced_formula_means_what_numpy_means(formula, a, b):
    a, b = np.float64(a), np.float64(b)
    assert evaluate(formula(A, B), {A: a, B: b}) == pytest.approx(formula(a, b), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("formula", FORMULAS)
def test_derivatives_match_differences(formula):
    a, b = np.random.default_rng(1).uniform(0.1, 3, (2, 50))
    traced = formula(A, B)
    difference = (evaluate(traced, {A: a + 1e-6, B: b}) - evaluate(traced, {A: a - 1e-6, B: b})) / 2e-6
    np.testing.assert_allclose(evaluate(derivatives([traced], A)[0], {A: a, B: b}), difference, rtol=1e-6, atol=1e-6)


def test_compiled_formulas_match_numpy():
    names = [f"f{k}" for k in range(len(FORMULAS))]
    model = sde.Model(
        ["a", "b", *names],
        drift=lambda x, p, t: {name: formula(x.a, x.b) for name, formula in zip(names, FORMULAS, strict=True)},
        initial=lambda p: {"a": p.u, "b": p.v},
        observe=lambda x, p, t: sde.Normal(0, 1),
    )
    u, v = np.random.default_rng(1).uniform(0.1, 3, (2, 30))
    result = sde.simulate(model, models.table(1.0, np.nan, np.arange(30), u=u, v=v), dt=1)
    np.testing.assert_allclose(
        result[names],
        [[formula(a, b) for formula in FORMULAS] for a, b in zip(u, v, strict=True)],
        rtol=1e-11,
    )


@pytest.mark.parametrize("exponent", [2, 1.5, Expr("parameter", label=0)])
def test_the_derivative_of_a_power_is_zero_at_zero(exponent):
    slope = derivatives([expression(A**exponent)], A)[0]
    assert evaluate(slope, {A: 0.0, Expr("parameter", label=0): 2.5}) == 0


def test_any_name_is_an_ordinary_name():
    odd = "a'\n; import os #"
    model = sde.Model(
        ["size", "T", odd],
        initial=lambda p: {"size": p.mean, "T": p.items, odd: p["body weight"]},
        observe=lambda x, p, t: sde.Normal(x.size + x.T + x[odd], 1),
        parameters={"mean": 1.0, "items": 2.0},
    )
    data = models.table([1.0], [7.5], **{"body weight": 4.0})
    assert sde.Likelihood(model, data).marginal().value == pytest.approx(stats.norm.logpdf(0.5))


def test_a_long_sum_needs_no_recursion():
    model = models.ou(drift=lambda x, p, t: {"X": sum(np.exp(-k * t) for k in range(2000))})
    assert evaluate(model.drift[0], {Expr("time"): 0.0}) == 2000


def test_a_model_written_with_lambdas_can_be_pickled():
    lik = sde.Likelihood(models.logistic(), models.workload("logistic"), sde.inner.Bootstrap(16, 0.5))
    value = lik.marginal(seed=1).value
    assert pickle.loads(pickle.dumps(lik)).marginal(seed=1).value == value


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"drift": lambda x, p, t: {"X": x.x}},
            r"(?s)test_model.py, line \d+.*'x' is not a state. Did you mean 'X'",
        ),
        ({"drift": lambda x, p, t: {"X": x.k}}, "Write p.k"),
        ({"drift": lambda x, p, t: {"Y": 1}}, "`drift` returns: 'Y' is not a state"),
        ({"drift": lambda x, p, t: {"X": 1 if x.X > 0 else 0}}, r"(?s)1 if x.X > 0 else 0.*np.where"),
        ({"drift": lambda x, p, t: {"X": max(x.X, 0)}}, "np.maximum"),
        ({"drift": lambda x, p, t: {"X": math.exp(x.X)}}, r"(?s)math.exp\(x.X\).*np.exp"),
        (
            {"drift": lambda x, p, t: {"X": np.random.default_rng().normal()}},
            r"(?s)line \d+.*must not draw random",
        ),
        ({"drift": lambda x, p, t: {"X": np.random.default_rng().normal(0, p.s)}}, "must not draw random"),
        ({"drift": lambda x, p, t: {"X": np.interp(t, [0, 1], [0, 1])}}, "np.interp cannot be traced"),
        ({"drift": lambda x, p, t: {"X": x[0]}}, "by name"),
        ({"drift": lambda x, p, t: -x.X}, "expected a dict by state name"),
        ({"drift": lambda x, p: {}}, r"function of \(x, p, t\)"),
        ({"observe": lambda x, p, t: x.X}, "expected a distribution"),
        ({"observe": lambda x, p, t: sde.Normal(x.X, -0.3)}, "SD cannot be negative"),
        ({"observe": lambda x, p, t: sde.Exact(np.exp(x.X))}, "linear in the states"),
        ({"states": "X"}, "named by text"),
        ({"states": ["X", "X"]}, "repeats X"),
        ({"parameters": {"a": sde.positive(-1)}}, "'a' is -1.*cannot be negative"),
        ({"parameters": {"a": sde.fraction(2)}}, "between 0 and 1"),
        ({"parameters": {"a": "one"}}, "'a' is 'one'"),
        ({"effects": {"K": sde.Effect(1)}}, "'K', which is not in `parameters`. Did you mean 'k'"),
        ({"effects": {"k": 0.3}}, "sde.Effect"),
        ({"effects": {"k": sde.Effect(1)}, "correlated": [("k", "s")]}, "'s', which has no effect"),
        ({"t0": "start"}, '"first"'),
    ],
)
def test_a_bad_model_gets_its_cause_and_remedy(changes, message):
    with pytest.raises(sde.ModelError, match=message):
        models.ou(**changes)


def test_a_negative_sd_is_named_wherever_it_comes_from():
    data = models.table([1.0], [0.0])
    with pytest.raises(sde.ModelError, match="cannot be negative"):
        sde.Effect(-0.1)
    with pytest.raises(sde.ModelError, match=r"'a' is -0\.3"):
        sde.Likelihood(models.ou(), data).marginal({"a": -0.3})
    with pytest.raises(sde.ModelError, match=r"SD of the observation is -0\.3 for subject 1.*'a'"):
        sde.Likelihood(models.ou(parameters={"k": 1, "s": 1, "a": -0.3}), data).marginal()


def test_unknown_names_are_caught_when_the_data_arrive():
    data = models.table([1.0], [0.0])
    with pytest.raises(
        sde.ModelError, match=r"(?s)'K' is neither a parameter nor a column.*line \d+.*Did you mean 'k'"
    ):
        sde.Likelihood(models.ou(drift=lambda x, p, t: {"X": p.K}), data)
    with pytest.raises(sde.ModelError, match="'sigma' is not a parameter"):
        sde.Likelihood(models.ou(), data).marginal({"sigma": 1})


def test_impossible_correlations_are_refused():
    model = models.ou(effects=dict.fromkeys("ksa", sde.Effect(0.1)), correlated=[("k", "s", "a")])
    with pytest.raises(sde.ModelError, match="these correlations together"):
        sde.Likelihood(model, models.table([1.0], [0.0])).marginal({"corr_k_s": 0.9, "corr_k_a": 0.9, "corr_s_a": -0.9})
