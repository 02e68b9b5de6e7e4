"""Speed, as ratios to a hand-written C filter in the same run.

python -m benchmarks.speed [--peers] [--yardstick FILE.c]

It needs a C compiler. With --peers it installs pypomp and particles, each in its own environment.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np

import sdepf as sde
from sdepf.inner import Bootstrap, Guided
from tests import models

HERE = Path(__file__).parent
FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
EFFECTS = {"logistic": {"r": 0.2, "K": 0.3}, "pk": {"ka": 0.6, "CL": 0.3, "V": 0.15}}
RIGHT = {"logistic": -17.757, "pk": -11.266, "population": -195.80}  # at dt 0.05


def on_one_core(*command):
    """ns per particle-step, and the mean and SD of the log-likelihood, as a peer prints them."""
    pin = (lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])) if sys.platform == "linux" else None
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, preexec_fn=pin).stdout
    return [float(each) for each in output.splitlines()[-1].split()]


def peer_python(package):
    folder = HERE.parent / ".peers" / package
    if not folder.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", package], check=True)
    return folder / "bin/python"


def timed(lik, repeats=7):
    """The shortest time for `lik.marginal`, and the results."""
    lik.marginal(seed=0)
    seconds, results = [], []
    for seed in range(repeats):
        began = time.perf_counter()
        results.append(lik.marginal(seed=seed))
        seconds.append(time.perf_counter() - began)
    return min(seconds), results


def per_step(lik):
    seconds, results = timed(lik)
    return seconds * 1e9 / results[0].cost


def workload(name, yardstick, peers):
    path, data, make = models.DATA / f"{name}.csv", models.workload(name, 32), getattr(models, name)
    ns, _, sd = on_one_core(yardstick, name, path)
    one, two = (per_step(sde.Likelihood(make(), data, Bootstrap(1024, 0.05), threads=threads)) for threads in (1, 2))
    small = per_step(sde.Likelihood(make(**EFFECTS[name]), data, Bootstrap(32, 0.05), sde.outer.Sobol(128), threads=1))
    print(f"\n{name}: the yardstick takes {ns:.2f} ns per particle-step")
    print(
        f"  Bootstrap, 1,024 particles     {one:6.2f} ns  {one / ns:5.2f} x yardstick; two threads "
        f"{one / two:.2f} x as fast"
    )
    print(f"  Bootstrap, 128 nodes of 32     {small:6.2f} ns  {small / ns:5.2f} x yardstick, pilot included")
    for peer, python in peers.items():
        theirs, mean, _ = on_one_core(python, HERE / "peers" / f"run_{peer}.py", name, path)
        print(
            f"  {peer:30} {theirs:6.2f} ns  {theirs / ns:5.2f} x yardstick, {theirs / one:.1f} x sdepf; mean {mean:.2f}"
        )

    steps = sde.Likelihood(make(), models.workload(name), Bootstrap(1024, 0.05)).marginal(seed=0).by_subject.iloc[0]
    theirs = sd**2 * ns * 1e-9 * steps["cost"] / steps["nodes"]
    for particles in (16, 256):
        seconds, results = timed(sde.Likelihood(make(), data, Guided(particles, 0.05), threads=1), repeats=16)
        values = np.concatenate([each.by_subject["value"] for each in results])
        ours, error = values.var(ddof=1) * seconds / len(data.subjects), values.std() / np.sqrt(len(values))
        print(
            f"  Guided, {particles:3} particles: variance x time {theirs / ours:.0f} x lower; mean "
            f"{values.mean():.4f} ± {error:.4f} (right: {RIGHT[name]})"
        )
    return ns


def effects_as_noise():
    """The population model with its effects as random initial states, so that one guide serves a subject."""
    return sde.Model(
        states=["A", "C", "Z", "ka", "CL", "V"],
        drift=lambda x, p, t: {"A": -x.ka * x.A, "C": (x.ka * x.A - x.CL * np.exp(x.Z) * x.C) / x.V, "Z": -0.5 * x.Z},
        diffusion=lambda x, p, t: {"Z": 0.3},
        initial=lambda p: {
            name: sde.LogNormal(np.log(value), EFFECTS["pk"][name])
            for name, value in {"ka": 1.5, "CL": 2.8, "V": 32}.items()
        },
        observe=lambda x, p, t: sde.Normal(x.C, 0.5),
    )


def population(ns):
    data = sde.datasets.theophylline()
    print(f"\npopulation, dt 0.05, one thread (right: {RIGHT['population']})")
    for label, lik in {
        "a guide per node": sde.Likelihood(
            models.pk(0, **EFFECTS["pk"]), data, Guided(2, 0.05), sde.outer.Sobol(256), threads=1
        ),
        "a guide per subject": sde.Likelihood(effects_as_noise(), data, Guided(64, 0.05), threads=1),
    }.items():
        seconds, results = timed(lik, repeats=100)
        values = [each.value for each in results]
        print(
            f"  {label:20} mean {np.mean(values):.3f}, SD {np.std(values, ddof=1):.3f}, in the time of "
            f"{seconds * 1e9 / ns:.2g} yardstick steps"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--yardstick", default=HERE / "yardstick.c")
    options = parser.parse_args()
    peers = {"numba": sys.executable} | {name: peer_python(name) for name in ("pypomp", "particles") if options.peers}
    with tempfile.TemporaryDirectory() as folder:
        yardstick = Path(folder, "yardstick")
        subprocess.run(["cc", *FLAGS, options.yardstick, "-lm", "-o", yardstick], check=True)
        workload("logistic", yardstick, peers)
        population(workload("pk", yardstick, peers))


if __name__ == "__main__":
    main()
