"""Find where a bootstrap filter struggles on the Theophylline data, with a clearance that wanders."""

import numpy as np
from matplotlib import pyplot

import sdepf as sde

model = sde.Model(
    states=["depot", "conc", "wander"],
    drift=lambda x, p, t: {
        "depot": -p.ka * x.depot,
        "conc": (p.ka * x.depot - p.CL * np.exp(x.wander) * x.conc) / p.V,
        "wander": -0.5 * x.wander,
    },
    diffusion=lambda x, p, t: {"wander": p.s},
    observe=lambda x, p, t: sde.Normal(x.conc, p.a),
    parameters={"ka": 1.5, "CL": 2.8, "V": 32.0, "s": 0.5, "a": 0.3},
    effects={"ka": sde.Effect(0.6), "CL": sde.Effect(0.3), "V": sde.Effect(0.15)},
)
lik = sde.Likelihood(
    model, sde.datasets.theophylline(), sde.inner.Bootstrap(32, dt=0.1, scheme="rk4"), sde.outer.Sobol(256)
)

diagnosis = sde.diagnose(lik, seed=1)
print(diagnosis)

# The subject with the most particle noise, at its own effects.
subject = diagnosis.by_subject["particles"].idxmax()
result = lik.conditional(subject, b=lik.marginal(seed=1).effects.loc[subject], seed=1)
print(result.steps[["TIME", "DV", "ess", "increment", "conc_mean"]].round(2))

figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
sde.plot.filter_bands(result, ax=axes[0])
sde.plot.ess(result, ax=axes[1])
sde.plot.increments(result, ax=axes[2])
figure.savefig("filter_diagnostics.png", dpi=110)
print("Saved filter_diagnostics.png")
