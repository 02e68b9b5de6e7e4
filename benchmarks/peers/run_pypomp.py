"""pypomp, in double precision, at the best of its two ways to write a step and of three batch sizes."""

import functools

import jax
import jax.numpy as jnp
import pandas as pd
import pypomp
from common import DT, DV, PARTICLES, SD, START, TIMES, report, step

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_threefry_partitionable", False)  # faster on one core
NAMES = ["seen", "depot", "wander"][: len(START)]


def build(vectorized):
    def rinit(theta_, key, covars, t0):
        return dict(zip(NAMES, START, strict=True))

    def rproc(X_, theta_, key, covars, t, dt):
        z = jax.random.normal(key, jnp.shape(X_["seen"]), jnp.float32)  # as sdepf draws them
        return dict(zip(NAMES, step([X_[name] for name in NAMES], z, dt, jnp.exp), strict=True))

    def dmeas(Y_, X_, theta_, covars, t):
        return jax.scipy.stats.norm.logpdf(Y_["DV"], X_["seen"], theta_["sd"])

    ys, theta = pd.DataFrame({"DV": DV}, index=TIMES), pypomp.PompParameters({"sd": SD})
    return pypomp.Pomp(
        ys, theta, NAMES, 0.0, rinit, pypomp.vectorized(rproc) if vectorized else rproc, dmeas=dmeas, dt=DT
    )


def run(model, repeats, seed):
    model.pfilter(PARTICLES, key=jax.random.key(seed), reps=repeats)
    return model.results_history[-1].logLiks.to_numpy()


report(*(functools.partial(run, build(vectorized), repeats) for vectorized in (True, False) for repeats in (4, 16, 64)))
