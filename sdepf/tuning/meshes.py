"""Choosing how gaps are cut and which scheme crosses the pieces, before it is known how many steps each piece needs."""

import math

import numpy as np
from scipy.linalg import hadamard

from sdepf_kernels.layout import VECTOR

from ..codegen import SCHEMES
from ..estimator import Batch, SubjectLevel, under
from ..inner import InnerMethod, Mesh
from ..inner.mesh import ACCURACY, cheapest, meshing
from ..model.forms import cut_at_switches
from ..outer import Sobol
from .places import Places

SPREAD = 2.5  # SDs from the centre to the furthest points
# Equal steps are kept unless they would have to be this many times as many: without noise, and with it, when the
# paths that placed the cuts say less about the others.
EVEN_WITHIN = (1.5, 4)
FEW_PIECES = 2  # for each of the longest: a mesh with no more is not worth suiting to a subject's own effects


def _pattern(dim: int) -> np.ndarray:
    """(point, effect): the centre, and then points in directions as unlike as so few can be."""
    signs = hadamard(VECTOR)[1:, 1 + np.arange(dim) % (VECTOR - 1)]
    radii = np.array([1, 1, 2 / 3, 2 / 3, 1 / 3, 1 / 3, 1])[:, None]
    return np.vstack([np.zeros(dim), signs * radii * max(SPREAD / math.sqrt(max(dim, 1)), SPREAD / 2)])


def points_around(level: SubjectLevel, batch: Batch) -> np.ndarray:
    """(subject, point, coordinate), from each of the batch's modes in turn."""
    at, modes = batch.placement.corrected, np.arange(VECTOR) % batch.placement.modes
    z = at.centre[:, modes] + np.einsum("spij,pj->spi", at.scale[:, modes], _pattern(level.dim))
    return np.concatenate([z, at.given[:, modes]], axis=-1)


def _mesh(level: SubjectLevel, batches: list[Batch], theta: np.ndarray) -> Mesh:
    points = dict[int, np.ndarray]()
    for batch in batches:
        z = points_around(level, batch)
        z[:, -1, : level.dim] = 0  # where a search for the modes begins
        nodes = level.nodes(batch, z, np.zeros((len(batch.units), VECTOR), np.uint64))
        points |= dict(zip(batch.units.tolist(), nodes.parameters.reshape(len(batch.units), VECTOR, -1), strict=True))
    return Mesh.through(level.study, points, theta, ACCURACY)


def with_pieces(places: Places, subjects: np.ndarray, inner: InnerMethod, may_swap: bool) -> InnerMethod:
    """`inner` with a `dt`, and with an implicit scheme if it `may_swap` and that is cheaper.

    The mesh is made for effects spread over their prior. If that matters, it is made again around each subject's own.
    """
    level, theta, study = places.level, places.theta, places.level.study
    longest = study.steps(study.typical_gap, 1) * np.isin(study.owners, subjects)

    def chosen(batches: list[Batch]) -> tuple[InnerMethod, float]:
        mesh, scheme = cheapest(study, _mesh(level, batches, theta), SCHEMES[inner.scheme], may_swap, level.threads)
        _, pieces, finest, _ = meshing(study, mesh, scheme)
        substeps = np.maximum.reduceat(study.gaps / np.maximum(longest, 1) / finest, study.first[:-1])
        if_equal = math.fsum(study.per_subject(longest) * np.maximum(substeps, 1))
        needs_mesh = scheme.is_implicit or cut_at_switches(study.model).is_cut or not mesh.follows_states
        if not needs_mesh and if_equal <= EVEN_WITHIN[study.model.is_stochastic] * pieces.sum():
            return inner.using(dt=study.typical_gap), 0
        return inner.using(dt=mesh, scheme=scheme.name), pieces.sum()

    first, pieces = chosen([level.at_prior(subjects, inner, theta)])
    if not level.dim or pieces <= FEW_PIECES * longest.sum():
        return first
    pilot = first.pilot().using(substeps=1)
    return chosen(places.by_pilot(under(Sobol(64), dict.fromkeys(subjects.tolist(), pilot))))[0]
