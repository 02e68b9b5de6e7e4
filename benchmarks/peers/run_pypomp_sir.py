"""An epidemic in whole numbers, by pypomp's own fast samplers: at the best of two kinds of leap and six settings."""

import functools
import itertools

import jax
import jax.numpy as jnp
import pandas as pd
import pypomp
from common import DT, DV, PARTICLES, TIMES, report
from pypomp.random import fast_binomial, fast_poisson

jax.config.update("jax_threefry_partitionable", False)  # faster on one core


def by_poisson(key, among, rate):
    """The same leap as sdepf's."""
    return jnp.minimum(fast_poisson(key, among * rate), among)


def by_binomial(key, among, rate):
    return fast_binomial(key, among, -jnp.expm1(-rate * jnp.ones_like(among)))


def build(leave, vectorized):
    def rinit(theta_, key, covars, t0):
        return {"S": 990.0, "I": 10.0, "cases": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        first, second = jax.random.split(key)
        infected = leave(first, X_["S"], theta_["beta"] * X_["I"] / 1000 * dt)
        recovered = leave(second, X_["I"], 0.8 * dt)
        return {"S": X_["S"] - infected, "I": X_["I"] + infected - recovered, "cases": X_["cases"] + infected}

    def dmeas(Y_, X_, theta_, covars, t):
        return jax.scipy.stats.poisson.logpmf(Y_["DV"], 0.5 * X_["cases"] + 0.1)

    ys, theta = pd.DataFrame({"DV": DV}, index=TIMES), pypomp.PompParameters({"beta": 1.6})
    step = pypomp.vectorized(rproc) if vectorized else rproc
    return pypomp.Pomp(ys, theta, ["S", "I", "cases"], 0.0, rinit, step, dmeas=dmeas, dt=DT, accumvars=["cases"])


def run(model, repeats, seed):
    model.pfilter(PARTICLES, key=jax.random.key(seed), reps=repeats)
    return model.results_history[-1].logLiks.to_numpy()


settings = itertools.product((by_poisson, by_binomial), (True, False), (4, 16, 64))
report(*(functools.partial(run, build(leave, vectorized), repeats) for leave, vectorized, repeats in settings))
