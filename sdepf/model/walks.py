"""Walks over the expression graph: what lies under some roots, a copy with parts replaced, and a value."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .expression import Expr, build
from .operations import MEANINGS


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, each after its arguments. Deep graphs rule out recursion."""
    done: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [] if stack[-1] in done else list(itertools.filterfalse(done.__contains__, stack[-1].args))
        if waiting:
            stack.extend(waiting[::-1])
        else:
            done[stack.pop()] = None
    return list(done)


def labels(roots: Iterable[Expr], *kinds: str) -> list[Any]:
    """The labels of the symbols of these kinds that `roots` depend on."""
    return [node.label for node in nodes_of(roots, *kinds)]


def depend_on(roots: Sequence[Expr], kind: str) -> np.ndarray:
    """For each root, whether a symbol of this kind lies under it."""
    reached = set[Expr]()
    for node in in_order(roots):
        if node.op == kind or not reached.isdisjoint(node.args):
            reached.add(node)
    return np.array([root in reached for root in roots], bool)


def nodes_of(roots: Iterable[Expr], *ops: str) -> list[Expr]:
    return [node for node in in_order(roots) if node.op in ops]


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    roots, new = list(roots), dict(replacements)
    for node in in_order(roots):
        if node not in new:
            args = list(map(new.__getitem__, node.args))
            new[node] = node if all(map(operator.is_, args, node.args)) else build(node.op, *args)
    return [new[root] for root in roots]


def evaluate(root: Expr, symbols: Mapping[Expr, Any]) -> np.ndarray:
    """The value of an expression by plain NumPy, given numbers or arrays for its symbols."""
    values = dict(symbols)
    with np.errstate(all="ignore"):
        for node in in_order([root]):
            if node.args:
                values[node] = np.asarray(MEANINGS[node.op](*(values[arg] for arg in node.args)), float)
            elif node.op == "constant":
                values[node] = node.label
    return np.asarray(values[root], float)
