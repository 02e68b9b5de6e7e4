"""Writing expressions out as a Numba function over the lanes of a tile.

The source holds only positions and numbers from the formulas: no name from the user and no parameter
value. The loop body is straight-line scalar code for one particle.
"""

from typing import NamedTuple

from sdepf_kernels import layout

from ..errors import ModelError
from ..model.expression import ZERO, Expr
from ..model.walks import in_order
from .equations import Assignments
from .hoisting import PARAMETER, PATH, variation

HEADER = """\
import math

import numpy as np

from sdepf_kernels import counts, maths, special, tails, vectors
from sdepf_kernels.jit import from_bits64, select


def function(code, tile, noise, record, guide, anchor, registers, t, h, lanes, first, last):
"""

CODE = {
    "held": "{}",
    "checked": "select({0} >= 0.0, {0}, math.nan)",
    **{f"drawn_{op}": f"counts.{op}({{}}, {{}})" for op in ("poisson", "gamma")},
    "drawn_count": "counts.count({}, {}, {})",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "absolute": "abs({})",
    "floor": "np.floor({})",
    "floor_divide": "{} // {}",
    "remainder": "{} % {}",
    "less": "select({} < {}, 1.0, 0.0)",
    "less_equal": "select({} <= {}, 1.0, 0.0)",
    "equal": "select({} == {}, 1.0, 0.0)",
    "isfinite": "select(abs({}) < math.inf, 1.0, 0.0)",
    "where": "select({} != 0.0, {}, {})",
    **{op: f"maths.{op}({{}})" for op in ("exp", "expm1", "log", "log1p", "tanh")},
    **{op: f"maths.{op}({{}}, {{}})" for op in ("power", "maximum", "minimum")},
    **{op: f"special.{op}({{}})" for op in ("sin", "cos", "erf", "erfc", "gammaln")},
    "log_rising": "special.log_rising({}, {})",
    "sqrt": "math.sqrt({})",
    "log_ndtr": "tails.log_ndtr({})",
    "log_betainc": "tails.log_betainc({}, {}, {})",
    **{op: f"tails.{op}({{}}, {{}})" for op in ("log_stdtr", "log_gammainc", "log_gammaincc")},
    **{f"arc{op}": f"math.a{op}({{}})" for op in ("sin", "tan", "sinh")},
}


class TileLayout(NamedTuple):
    """The sizes that fix where a symbol lies."""

    states: int
    parameters: int
    scratch: int  # the first free row
    lanes: int


class Cases(NamedTuple):
    """A function: the value of the `selector`, which is the same in all lanes, says which assignments it makes."""

    assignments: list[Assignments]
    selector: Expr = ZERO
    hoists: bool = False  # see `_body`

    def changes(self) -> list[Assignments]:
        return [{target: root for target, root in each.items() if root is not target} for each in self.assignments]

    def nodes(self) -> list[Expr]:
        """Those of each case in turn."""
        nodes = [node for each in self.changes() for node in in_order(each.values())]
        if unknown := {node.op for node in nodes if node.args} - {*CODE, "sum_of_products"}:
            raise ModelError(f"{min(unknown)} cannot be compiled. It may be used only in the `quantile` of sde.Custom.")
        return nodes


#: How each kind of leaf is read, given its `place`.
READS = {
    "tile": "tile[i + {}]",
    "noise": "np.float64(noise[i + {}])",
    "guide": "guide[i + {}]",
    "anchor": "anchor[{}]",
    "record": "record[{}]",
    "time": "t",
    "step": "h",
    "first": "np.float64(first != 0)",
    "steps": "np.float64(first)",
    "last": f"np.float64(last == {layout.ENDS_GAP})",
    "arriving": f"np.float64(last != {layout.WITHIN})",
}


def place(node: Expr, rows: TileLayout) -> tuple[str, int]:
    """Where a symbol lies: a kind of `READS`, and an offset."""
    first_rows = {"state": 0, "parameter": rows.states, "density": rows.states + rows.parameters}
    first_rows["clock"] = first_rows["density"] + 1
    match node.op:
        case op if op in first_rows:
            return "tile", (first_rows[op] + (node.label or 0)) * layout.STRIDE
        case "noise":
            return "noise", node.label * layout.LANES
        case "guide":
            return "guide", node.label * layout.GUIDE_LANES
        case "covariate":
            return "record", layout.COVARIATES + node.label
        case "upcoming":
            return "record", node.label
        case "value" | "target" | "limit" | "rate" | "duration" | "interval":
            return "record", getattr(layout, node.op.upper())
    return node.op, node.label or 0


def _cell(row: int) -> str:
    return READS["tile"].format(row * layout.STRIDE)


def _leaf(node: Expr, rows: TileLayout) -> str:
    if node.op == "constant":
        return repr(node.label).replace("inf", "math.inf").replace("nan", "math.nan")
    kind, offset = place(node, rows)
    return READS[kind].format(offset)


def write_function(cases: Cases, rows: TileLayout) -> tuple[str, int]:
    """Source, and how many scratch rows it uses."""
    (usual, *others), lines = cases.changes(), list[str]()
    for k, assignments in enumerate(others, 1):
        body, _ = _body(assignments, rows, False, f"c{k}")
        lines += [f"if {_leaf(cases.selector, rows)} == {k}:", *(f"    {each}" for each in [*body, "return"])]
    body, scratch = _body(usual, rows, cases.hoists, "")
    return HEADER + "".join(f"    {line}\n" for line in lines + body), scratch


def _body(outputs: Assignments, rows: TileLayout, hoist: bool, prefix: str) -> tuple[list[str], int]:
    """Lines that carry out the assignments in every lane.

    What is the same in all lanes is computed before the loop. With `hoist`, what varies only with the
    parameters, the covariates and the step's length is computed once per piece of a gap, and kept in scratch rows.
    """
    nodes = in_order(outputs.values())
    varies, name = variation(nodes), {node: f"{prefix}v{k}" for k, node in enumerate(nodes)}

    def assign(node: Expr) -> str:
        form = (
            " + ".join(["{} * {}"] * (len(node.args) // 2)) if node.op == "sum_of_products" else CODE.get(node.op, "")
        )
        return f"{name[node]} = {form.format(*(name[arg] for arg in node.args)) or _leaf(node, rows)}"

    def loop(lines: list[str]) -> list[str]:
        return [f"for i in range(min(lanes, {rows.lanes})):", *(f"    {line}" for line in lines or ["pass"])]

    by_lane = [node for node in nodes if varies[node] & (PATH | PARAMETER)]
    hoisted = {node for node in by_lane if hoist and node.args and varies[node] == PARAMETER}
    body = [node for node in by_lane if node not in hoisted]
    read = {arg for node in body for arg in node.args} | set(outputs.values())
    kept = {node: rows.scratch + k for k, node in enumerate(n for n in by_lane if n in hoisted and n in read)}

    lines = [assign(node) for node in nodes if not varies[node] & (PATH | PARAMETER)]
    if kept:
        once = [assign(node) for node in in_order(kept) if varies[node]]
        once += [f"{_cell(row)} = {name[node]}" for node, row in kept.items()]
        lines += ["if first:", *(f"    {line}" for line in loop(once))]
    name |= {node: f"{prefix}w{k}" for k, node in enumerate(by_lane)}  # one assignment per name compiles faster
    each = [f"{name[node]} = {_cell(row)}" for node, row in kept.items()]
    each += [assign(node) for node in body if node.args or node in read]
    each += [f"{_leaf(target, rows)} = {name[root]}" for target, root in outputs.items()]
    return lines + loop(each), len(kept)
