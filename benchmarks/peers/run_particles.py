"""The `particles` package, as a Feynman-Kac model: that skips its slower distribution objects."""

import numpy as np
import particles
from common import DV, GAPS, PARTICLES, SD, START, STEPS, report, step


class Model(particles.FeynmanKac):
    def __init__(self, seed):
        super().__init__(len(DV))
        self.rng = np.random.Generator(np.random.SFC64(seed))

    def M0(self, N):
        return self.M(0, np.tile(START, (N, 1)))

    def M(self, t, xp):
        x = tuple(np.ascontiguousarray(xp.T))
        for z in self.rng.standard_normal((STEPS[t], len(xp))):
            x = step(x, z, GAPS[t] / STEPS[t], np.exp)
        return np.column_stack(x)

    def logG(self, t, xp, x):
        return -0.5 * ((DV[t] - x[:, 0]) / SD) ** 2 - np.log(SD * np.sqrt(2 * np.pi))


def run(seed):
    filters = [particles.SMC(fk=Model((seed, k)), N=PARTICLES, resampling="systematic") for k in range(8)]
    for each in filters:
        each.run()
    return [each.logLt for each in filters]


report(run)
