"""The reference models, and their exact answers (computed without simulation, independently of sdepf)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import sdepf as sde

DATA = Path(__file__).parent / "data"
EXACT = json.loads((DATA / "exact_fits.json").read_text())


def soybean():
    return sde.Model(
        states=["X"],
        drift=lambda x, p, t: {"X": p.r * x.X * np.log(p.K / x.X)},
        diffusion=lambda x, p, t: {"X": p.s * x.X},
        initial=lambda p: {"X": p.x0},
        observe=lambda x, p, t: sde.LogNormal(np.log(x.X), p.a),
        parameters=_positive(r=0.0328, K=40.3, x0=0.084, s=0.0465, a=0.171),
        effects={"r": sde.Effect(0.0675), "x0": sde.Effect(0.41)},
        t0=14,
    )


def ovary(exact=False):
    at = EXACT["ovary_ou_nonoise" if exact else "ovary_ou_noise"]["at"][0]["parameters"]

    def observe(x, p, t):
        count = p.b0 + p.b1 * np.sin(2 * np.pi * t) + p.b2 * np.cos(2 * np.pi * t) + x.U
        return sde.Exact(count) if exact else sde.Normal(count, p.a)

    return sde.Model(
        states=["U"],
        drift=lambda x, p, t: {"U": -p.rate * x.U},
        diffusion=lambda x, p, t: {"U": p.s},
        initial=lambda p: {"U": sde.Normal(0, p.s / np.sqrt(2 * p.rate))},
        observe=observe,
        parameters={"b0": sde.real(at["b0"]), "b1": sde.real(at["b1"]), "b2": sde.real(at["b2"])}
        | (_positive(rate=11, s=16.9) if exact else _positive(rate=4.76, s=10.4, a=1.74)),
        effects={"b0": sde.Effect(at["omega"])},
        t0="first",
    )


def theophylline():
    return sde.Model(
        states=["A", "C"],
        drift=lambda x, p, t: {"A": -p.ka * x.A, "C": (p.ka * x.A - p.CL * x.C) / p.V},
        diffusion=lambda x, p, t: {"C": p.s},
        observe=lambda x, p, t: sde.Normal(x.C, p.a),
        parameters=_positive(ka=1.5, CL=2.8, V=32, s=0.2, a=0.6),
        effects={"ka": sde.Effect(0.6), "CL": sde.Effect(0.25), "V": sde.Effect(0.15)},
    )


def orange():
    return sde.Model(
        states=["X"],
        drift=lambda x, p, t: {"X": x.X * (1 - x.X / p.Asym) / p.scal},
        initial=lambda p: {"X": p.Asym / (1 + np.exp(p.xmid / p.scal))},
        observe=lambda x, p, t: sde.Normal(x.X, p.a),
        parameters={"Asym": sde.real(192), "xmid": sde.real(728)} | _positive(scal=348, a=7.8),
        effects={"Asym": sde.Effect(31.6)},
    )


def orange_sde():
    return sde.Model(
        states=["X"],
        drift=lambda x, p, t: {"X": x.X * (p.phi1 - x.X) / (p.phi1 * p.phi3)},
        diffusion=lambda x, p, t: {"X": p.sigma * np.sqrt(x.X)},
        initial=lambda p: {"X": p.circumference},
        observe=lambda x, p, t: sde.Exact(x.X),
        parameters={"phi1": sde.real(193.508)} | _positive(phi3=349.253, sigma=0.0872831),
        effects={"phi1": sde.Effect(28.5531)},
        t0="first",
    )


def phenobarbital():
    return sde.Model(
        states=["A"],
        drift=lambda x, p, t: {"A": -p.CL / p.V * x.A},
        observe=lambda x, p, t: sde.Normal(x.A / p.V, p.a),
        parameters=_positive(CL=0.008, V=1, a=4),
        effects={"CL": sde.Effect(0.3), "V": sde.Effect(0.3)},
    )


def epilepsy():
    return sde.Model(
        observe=lambda x, p, t: sde.Poisson(
            np.exp(p.b0 + p.b_lbase * p.lbase + p.b_trt * p.progabide + p.b_period * t)
        ),
        parameters={name: sde.real(0) for name in ("b0", "b_lbase", "b_trt", "b_period")},
        effects={"b0": sde.Effect(1)},
    )


def toenail():
    return sde.Model(
        observe=lambda x, p, t: sde.Bernoulli(
            expit(p.b0 + p.b_trt * p.terbinafine + (p.b_time + p.b_trt_time * p.terbinafine) * t)
        ),
        parameters={name: sde.real(0) for name in ("b0", "b_trt", "b_time", "b_trt_time")},
        effects={"b0": sde.Effect(1)},
    )


def pixel(dog, side):
    """The effects of the dog and of its side are both on the intercept."""
    return sde.Model(
        observe=lambda x, p, t: sde.Normal(p.b0 + p.b1 * t + p.b2 * t**2, p.a),
        parameters={"b0": sde.real(1050), "b1": sde.real(3), "b2": sde.real(-0.1), "a": sde.positive(15)},
        effects={"b0": [dog, side]},
    )


def logistic(**effects):
    return sde.Model(
        states=["X"],
        drift=lambda x, p, t: {"X": p.r * x.X * (1 - x.X / p.K)},
        diffusion=lambda x, p, t: {"X": p.s * x.X},
        initial=lambda p: {"X": 0.5},
        observe=lambda x, p, t: sde.Normal(x.X, p.a),
        parameters=_positive(r=0.8, K=10, s=0.15, a=0.4),
        effects={name: sde.Effect(sd) for name, sd in effects.items()},
    )


def pk(dose=320, **effects):
    """One compartment with a wandering clearance. With ``dose=0`` the dose comes from the data."""
    return sde.Model(
        states=["A", "C", "Z"],
        drift=lambda x, p, t: {
            "A": -p.ka * x.A,
            "C": (p.ka * x.A - p.CL * np.exp(x.Z) * x.C) / p.V,
            "Z": -p.rate * x.Z,
        },
        diffusion=lambda x, p, t: {"Z": p.s},
        initial=lambda p: {"A": dose},
        observe=lambda x, p, t: sde.Normal(x.C, p.a),
        parameters=_positive(ka=1.5, CL=2.8, V=32, rate=0.5, s=0.3, a=0.5),
        effects={name: sde.Effect(sd) for name, sd in effects.items()},
    )


def _positive(**starts):
    return {name: sde.positive(value) for name, value in starts.items()}


CASES = {
    "soybean_gompertz": (soybean, sde.datasets.soybean),
    "ovary_ou_noise": (ovary, sde.datasets.ovary),
    "theoph": (theophylline, sde.datasets.theophylline),
    "ovary_ou_nonoise": (lambda: ovary(exact=True), sde.datasets.ovary),
    "orange_sde": (orange_sde, sde.datasets.orange),
    "orange_logistic": (orange, sde.datasets.orange),
    "pheno": (phenobarbital, sde.datasets.phenobarbital),
    "epil_poisson": (epilepsy, sde.datasets.epilepsy),
    "toenail_bernoulli": (toenail, sde.datasets.toenail),
}


def case(name):
    return tuple(make() for make in CASES[name])


def exact(name, field):
    """A Series from the exact fit, under the names that the models above use."""
    omega = "omega_Asym" if name.startswith("orange") else "omega_b0"
    return pd.Series(EXACT[name][field]).rename({"omega": omega, "eta": "omega_phi1"})


def exact_by_subject(name):
    """At the starting values of the models above."""
    return pd.Series(EXACT[name]["at"][0]["by_subject"])


def table(time, dv, id=1, **columns):
    return sde.read_data(pd.DataFrame({"ID": id, "TIME": time, "DV": dv, **columns}))


def workload(name, copies=1):
    """The simulated subject of `logistic` or `pk`, repeated under several IDs."""
    one = pd.read_csv(DATA / f"{name}.csv")
    return table(np.tile(one["TIME"], copies), np.tile(one["DV"], copies), np.repeat(np.arange(copies), len(one)))


def design_like(data, subjects):
    """This many subjects, with the times and doses of those in `data` in turn."""
    rows = data.records.fillna({"AMT": 0})
    parts = [part for _, part in rows.groupby("subject")]
    frame = pd.concat(parts[k % len(parts)].assign(ID=k) for k in range(subjects))
    return frame[["ID", "TIME", "DV", "AMT"]].reset_index(drop=True)


def simulated_like(model, data, subjects, seed):
    frame = design_like(data, subjects)
    frame.loc[frame["AMT"] == 0, "DV"] = sde.simulate(model, sde.read_data(frame), seed=seed)["DV"].to_numpy()
    return sde.read_data(frame)


def ou(observe=lambda x, p, t: sde.Normal(x.X, p.a), **changes):
    arguments = {
        "states": ["X"],
        "drift": lambda x, p, t: {"X": -p.k * x.X},
        "diffusion": lambda x, p, t: {"X": p.s},
        "observe": observe,
        "parameters": _positive(k=1.0, s=1.0, a=0.3),
    }
    return sde.Model(**arguments | changes)


def assert_close(result, truth, most_se, slack=0.0):
    """Within four of its own standard errors, which must themselves be small."""
    assert result.se < most_se
    assert abs(result.value - truth) <= 4 * result.se + slack


def antibody_drift(drug, target, bound, p):
    """Full target-mediated disposition, in nM and days. Binding is up to a million times as fast as elimination."""
    binding = 50 * (drug / p.V * target - 0.1 * bound)
    return -p.CL / p.V * drug - binding * p.V, p.R0 - target - binding, binding - 0.5 * bound


def antibody(effects=(), **parameters):
    """CL, V and R0 are covariates unless they are given."""
    states = ["drug", "target", "bound"]
    return sde.Model(
        states,
        drift=lambda x, p, t: dict(zip(states, antibody_drift(x.drug, x.target, x.bound, p), strict=True)),
        initial=lambda p: {"target": p.R0},
        observe=lambda x, p, t: sde.LogNormal(np.log(x.drug / p.V), p.a),
        parameters=_positive(a=0.15, **parameters),
        effects={name: sde.Effect(sd) for name, sd in dict(effects).items()},
    )


def saturable():
    return sde.Model(
        ["depot", "central"],
        drift=lambda x, p, t: {
            "depot": -p.ka * x.depot,
            "central": p.ka * x.depot - p.Vm * x.central / (p.Km * p.V + x.central),
        },
        diffusion=lambda x, p, t: {"central": p.s * x.central},
        observe=lambda x, p, t: sde.LogNormal(np.log(x.central / p.V), p.a),
        parameters=_positive(ka=1.2, Vm=30, Km=5, V=30, s=0.05, a=0.1),
        effects={"Vm": sde.Effect(0.2), "V": sde.Effect(0.2)},
    )


def dosed_table(subjects, times, steady):
    """A dose of 50, 100 or 150 at time 0, which ends a series 12 apart if it is `steady`."""
    rows = pd.DataFrame({"ID": range(subjects)}).merge(pd.DataFrame({"TIME": [0, *times]}), how="cross")
    is_dose = rows["TIME"] == 0
    return rows.assign(
        AMT=is_dose * 50 * (1 + rows["ID"] % 3), SS=is_dose * steady, II=is_dose * steady * 12, DV=np.nan
    )


def steady_and_written_out(y):
    steady = dosed_table(1, [1, 4, 12], steady=1).assign(AMT=[200, 0, 0, 0], DV=[np.nan, *y])
    written = steady.assign(SS=0, ADDL=[60, 0, 0, 0], TIME=steady["TIME"] + [0, 720, 720, 720])
    return sde.read_data(steady), sde.read_data(written)
