"""Likelihoods by dense normal densities and plain quadrature. Nothing here uses sdepf's numerics."""

import numpy as np
from scipy import optimize, stats
from scipy.special import logsumexp


def normal_log_density(residual, covariance):
    """Batched over the leading axes."""
    root = np.linalg.cholesky(covariance)
    z = np.linalg.solve(root, residual[..., None])[..., 0]
    return stats.norm.logpdf(z).sum(axis=-1) - np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def ou_covariance(t, rate, s):
    """Of an Ornstein-Uhlenbeck process that is known at time 0; `rate` may be an array."""
    rate = np.asarray(rate)[..., None, None]
    return s**2 / (2 * rate) * (np.exp(-rate * abs(t[:, None] - t)) - np.exp(-rate * (t[:, None] + t)))


def hessian(f, x):
    steps = 1e-3 * np.eye(len(x))
    return np.array(
        [[(f(x + a + b) - f(x + a - b) - f(x - a + b) + f(x - a - b)) / 4e-6 for a in steps] for b in steps]
    )


def over_effects(log_f, dim, points=29):
    """log E f(z), z standard normal, by the trapezoid rule on a wide grid around the mode."""

    def log_joint(z):
        return log_f(z) + stats.norm.logpdf(z).sum(axis=-1)

    def minus(z):
        return -log_joint(z[None])[0]

    top = optimize.minimize(
        minus, np.zeros(dim), method="Nelder-Mead", options={"initial_simplex": np.eye(dim + 1, dim)}
    )
    root, axis = np.linalg.cholesky(np.linalg.inv(hessian(minus, top.x))), np.linspace(-9, 9, points)
    grid = np.stack(np.meshgrid(*[axis] * dim), axis=-1).reshape(-1, dim)
    return logsumexp(log_joint(top.x + grid @ root.T)) + np.log(np.linalg.det(root) * (axis[1] - axis[0]) ** dim)


def soybean(t, y, r, K, x0, s, a, omega_r, omega_x0):
    """log X is an Ornstein-Uhlenbeck process, and the effect on x0 adds to it linearly."""
    t = t - 14

    def log_f(z):
        rate = r * np.exp(omega_r * z[:, 0])
        decay = np.exp(-rate[:, None] * t)
        mean = np.log(x0) * decay + (np.log(K) - s**2 / (2 * rate[:, None])) * (1 - decay)
        covariance = (
            ou_covariance(t, rate, s) + omega_x0**2 * decay[:, :, None] * decay[:, None] + a**2 * np.eye(len(t))
        )
        return normal_log_density(np.log(y) - mean, covariance) - np.log(y).sum()

    return over_effects(log_f, 1, 61)


def ovary(t, y, b0, b1, b2, rate, s, omega_b0, a=0.0):
    mean = b0 + b1 * np.sin(2 * np.pi * t) + b2 * np.cos(2 * np.pi * t)
    covariance = s**2 / (2 * rate) * np.exp(-rate * abs(t[:, None] - t)) + omega_b0**2 + a**2 * np.eye(len(t))
    return normal_log_density(y - mean, covariance)


def theophylline(t, y, dose, ka, CL, V, s, a, omega_ka, omega_CL, omega_V):
    def log_f(z):
        absorption, clearance, volume = (np.array([ka, CL, V]) * np.exp(z * [omega_ka, omega_CL, omega_V])).T[..., None]
        rate = clearance / volume
        mean = dose * absorption / (volume * (absorption - rate)) * (np.exp(-rate * t) - np.exp(-absorption * t))
        return normal_log_density(y - mean, ou_covariance(t, rate[:, 0], s) + a**2 * np.eye(len(t)))

    return over_effects(log_f, 3)


def by_subject(name, model, data, **changes):
    """For the reference model of this name, at its starting values with any `changes`."""
    theta = {key: each.value for key, each in model.population.parameters.items()} | changes
    function = {"soybean_gompertz": soybean, "theoph": theophylline}.get(name, ovary)
    doses = data.doses.groupby("ID")["AMT"].sum()
    return np.array(
        [
            function(rows["TIME"].to_numpy(), rows["DV"].to_numpy(), *([doses[key]] if len(doses) else []), **theta)
            for key, rows in data.observations.groupby("ID", sort=False)
        ]
    )


def euler_ou(t, y, rate, s, a, dt, start=0.0):
    """The Kalman filter of the Euler chain itself: each observation's log-density, and the filtered means."""
    mean, variance, increments, means = start, 0.0, [], []
    for gap, seen in zip(np.diff(t, prepend=0), y, strict=True):
        steps = int(np.ceil(gap / dt - 1e-9))
        for _ in range(steps):
            h = gap / steps
            mean, variance = mean * (1 - rate * h), variance * (1 - rate * h) ** 2 + s**2 * h
        increments.append(stats.norm.logpdf(seen, mean, np.sqrt(variance + a**2)))
        gain = variance / (variance + a**2)
        mean, variance = mean + gain * (seen - mean), variance * (1 - gain)
        means.append(mean)
    return np.array(increments), np.array(means)
