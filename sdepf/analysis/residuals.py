"""One-step-ahead residuals, with the effects and the path integrated out.

An observation's residual is its place in its distribution given the subject's earlier ones. The chance of a
lower value, of a higher one, and of the same, are each the likelihood of those earlier observations followed by a
censored one. So they are integrals like any other, and precise far into the tails wherever the effects explain them.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri_exp

from sdepf_kernels import layout

from ..errors import ModelError, TooLarge
from ..estimator import Setting, SubjectLevel, estimator_for
from ..fitting import Values, checked_theta
from ..inner import InnerMethod
from ..likelihood import Likelihood
from ..logspace import log_sum
from ..model import Model
from ..model.censoring import ABOVE, BELOW, Censored, Probe
from ..outer import Laplace, Sobol
from ..streams import named_keys, settle_seed, spawn, uniforms
from ..study import Study
from ..tuning import Goal

RULE, PARTICLES = Sobol(128), 8  # the last gap is not guided, so it needs particles of its own
CHUNK, MAX_RECORDS = 10**6, 3 * 10**7
MOST_LAGS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Residuals:
    """Under the true model `u` is uniform, `z` is standard normal, and a subject's are independent.

    Attributes
    ----------
    table
        By observation, in file order: ``ID``, ``TIME``, ``DV``, ``u`` with its Monte Carlo error ``mc_se``, and
        ``z``. For a count or a censored value, ``u`` is drawn evenly from the range that it covers. An exact
        observation of something already certain has no row.
    autocorrelation
        Of ``z`` within subjects and outputs, by lag in observations, with its ``se`` under independence.
    p_values
        For ``uniformity`` (Kolmogorov and Smirnov) and ``independence`` (Box and Pierce). They are somewhat too
        large when the parameters were fitted to the same data.
    """

    table: pd.DataFrame
    autocorrelation: pd.DataFrame
    p_values: pd.Series
    seed: int

    def __repr__(self) -> str:
        z, first = self.table["z"], self.autocorrelation.head(1)
        lines = [f"{len(z)} one-step-ahead residuals: z has mean {z.mean():.2f} and SD {z.std():.2f}"]
        lines += [f"  autocorrelation at lag 1: {row.value:.2f} ± {row.se:.2f}" for row in first.itertuples()]
        return "\n".join([*lines, *(f"  test of {name}: p = {p:.2g}" for name, p in self.p_values.dropna().items())])


class _Questions(NamedTuple):
    """What to put in place of some observations."""

    record: np.ndarray
    part: np.ndarray  # 0 for a lower value, 1 for the same, 2 for a higher one
    target: np.ndarray
    value: np.ndarray


def _questions(study: Study, records: np.ndarray) -> tuple[Model, _Questions]:
    """The model with outputs that can ask about a lower or a higher value, and the questions."""
    model, outputs, found = copy.copy(study.model), list(study.model.outputs.values()), []
    model.outputs = dict(model.outputs)
    for k, output in enumerate(outputs):
        own = records[study.records[records, layout.TARGET] == k]
        y, limit = study.records[own, layout.VALUE], study.records[own, layout.LIMIT]
        whole, side = (output.whole, output.side) if isinstance(output, Censored) else (output, 0)
        far_end = limit if getattr(output, "bounded", False) else np.full(len(own), np.nan)
        lowest, highest = {0: (y, y), BELOW: (far_end, y - whole.discrete), ABOVE: (y + whole.discrete, far_end)}[side]
        for part, asked, value in ((0, BELOW, np.where(lowest > whole.lowest, lowest, np.nan)), (2, ABOVE, highest)):
            key, possible = (whole, asked, "probe"), ~np.isnan(value)
            model.outputs.setdefault(key, Probe(whole, asked, False))
            found.append((own[possible], part, list(model.outputs).index(key), value[possible]))
        if side or whole.discrete:
            found.append((own, 1, k, y))
    columns = [np.concatenate([np.broadcast_to(each[j], each[0].shape) for each in found]) for j in range(4)]
    order = np.argsort(columns[0], kind="stable")
    return model, _Questions(*(each[order] for each in columns))


def _answers(
    lik: Likelihood, model: Model, asked: _Questions, inners: dict[int, InnerMethod], theta: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood of each question after the subject's earlier records, and its standard error."""
    study = lik.study.prefixes(model, asked.record)
    study.records[study.first[1:] - 1, layout.TARGET] = asked.target
    study.records[study.first[1:] - 1, layout.VALUE] = asked.value
    subjects = SubjectLevel(study, lik.threads)
    owners = lik.study.owners[asked.record]
    settings = {
        k: Setting(inners[owner], RULE if subjects.has_nodes or inners[owner].has_particles else Laplace())
        for k, owner in enumerate(owners.tolist())
    }
    keys = named_keys(seed, "residuals", study.ids) + (asked.record - lik.study.first[owners]).astype(np.uint64)
    found = estimator_for(subjects).estimate(settings, theta, keys)
    return found.value, np.where(np.isfinite(found.se), found.se, 0)


def in_chunks(study: Study, records: np.ndarray, size: int) -> list[np.ndarray]:
    """Positions in `records`, for runs up to each that together pass through about so many."""
    lengths = np.cumsum(records - study.first[study.owners[records]] + 1)
    if lengths[-1] > MAX_RECORDS:
        raise TooLarge(
            f"The residuals would run through {lengths[-1]:.2g} records, since each starts again from its subject's "
            f"first; the limit is {MAX_RECORDS:.0e}. Take fewer subjects, or a shorter stretch of each."
        )
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(lengths // size)) + 1)


def _autocorrelation(table: pd.DataFrame) -> pd.DataFrame:
    z = (table["z"] - table["z"].mean()) / table["z"].std()
    series = z.groupby([table[name].astype(str) for name in ("ID", "DVID") if name in table])
    products = pd.DataFrame({lag: z * series.shift(lag) for lag in range(1, MOST_LAGS + 1)})
    found = pd.DataFrame({"value": products.mean(), "se": products.count() ** -0.5, "pairs": products.count()})
    return found[found["pairs"] > 0].rename_axis("lag")


def residuals(lik: Likelihood, theta: Values = None, seed: int | None = None) -> Residuals:
    """Each observation's place in its distribution, given the subject's earlier ones.

    The time grows with the square of a subject's observations. With shared effects, each subject is taken alone, so
    the residuals of a group's subjects are correlated.

    Parameters
    ----------
    lik
        The model and the data.
    theta
        A `Fit`, or values by name that override the model's starting values.
    seed
        Give the same one to repeat the result. Without it, one is drawn and kept.

    Returns
    -------
    Residuals
        Under the true model they are uniform and independent.

    Examples
    --------
    >>> sde.plot.residuals(sde.residuals(lik, fit, seed=1))
    """
    from scipy.stats import kstest  # slow to import

    values, seed, study = checked_theta(lik, theta), settle_seed(seed), lik.study
    records = np.flatnonzero(study.kind == layout.OBSERVE)
    model, asked = _questions(study, records)
    chunks = in_chunks(study, asked.record, CHUNK)
    sound = lik.plan(values, Goal.DRAWS).inners
    inners = {k: inner.with_particles(max(inner.size, PARTICLES)) for k, inner in sound.items()}
    logs, errors = np.full((len(study.kind), 3), -np.inf), np.zeros((len(study.kind), 3))
    for chunk in chunks:
        own = _Questions(*(each[chunk] for each in asked))
        logs[own.record, own.part], errors[own.record, own.part] = _answers(lik, model, own, inners, values, seed)

    unanswered = (logs[records] == -np.inf).all(axis=1)
    if unanswered.any() and not study.model.observes_exactly:
        raise ModelError(
            f"{study.where(records[unanswered][0])}: the likelihood of the records before this one is zero at these "
            "parameters, so it has no residual. The warnings of lik.marginal name the record."
        )
    records = records[~unanswered]
    position = (records - study.first[study.owners[records]]).astype(np.uint64)
    share = uniforms(spawn(named_keys(seed, "within a range", study.ids)[study.owners[records]] + position, 1)[:, 0])
    lower, same, higher = (logs[records] - log_sum(logs[records], axis=1)[:, None]).T
    below, above = np.logaddexp(lower, same + np.log(share)), np.logaddexp(higher, same + np.log1p(-share))
    # If no particle got so far out, all that is known is that the chance is under one particle's share.
    unseen = np.log(0.5 / (RULE.nodes * PARTICLES))
    tail = np.where(np.isfinite(np.minimum(below, above)), np.minimum(below, above), unseen).clip(max=np.log(0.5))
    u = np.where(below < above, np.exp(tail), -np.expm1(tail))
    table = pd.DataFrame(
        {
            "ID": lik.subjects.ids[study.owners[records]],
            "TIME": study.records[records, layout.TIME],
            **({} if None in model.outputs else {"DVID": study.output_labels(records)}),
            "DV": study.records[records, layout.VALUE],
            "u": u,
            "mc_se": u * (1 - u) * np.linalg.norm(errors[records], axis=1),
            "z": np.where(below < above, 1, -1) * ndtri_exp(tail),
        }
    )
    found = _autocorrelation(table)
    independence = chdtrc(len(found), ((found["value"] / found["se"]) ** 2).sum()) if len(found) else np.nan
    p_values = pd.Series({"uniformity": kstest(u, "uniform").pvalue, "independence": independence})
    return Residuals(table.iloc[study.file_order(records)].reset_index(drop=True), found, p_values, seed)
