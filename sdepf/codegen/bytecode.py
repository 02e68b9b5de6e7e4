"""Functions too large to compile quickly, as instructions for one small interpreter.

Each instruction is a loop over many lanes, and an entry of a product of matrices is a loop within that, so this runs
at a fair share of the speed of compiled code. The interpreter is compiled once, whatever the model.

The code begins with the instruction that reads the selector, and then the position of each case. An instruction is
its kind, the register that it writes, and its operands.
"""

import struct
from collections import Counter
from typing import NamedTuple

import numpy as np

from sdepf_kernels.vectors import WIDEST

from ..model.expression import ONE, Expr
from ..model.walks import in_order
from .equations import Assignments
from .source import CODE, HEADER, READS, Cases, TileLayout, place

# Most operations are one of these two, which the interpreter runs without choosing among kinds: that is its main cost.
_FUSED = ("a * b + c", "c - a * b")
_STORES = ("to tile", "to guide")
_KINDS = [*_FUSED, "end", "case", "constant", "sum_of_products", *_STORES, *READS, *CODE]
# The other operations are slow to compile, so the interpreter has them only where they are used.
_USUAL = {"divide", "absolute", "sqrt", "exp", "log", "maximum", "minimum", "where", "held"}
_USUAL |= {"less", "less_equal", "equal", "isfinite"}
_NOTHING = Expr("constant", label=-0.0)  # to add: 0.0 would change the sign of a zero
_WINDOW = 64  # instructions that may change places; a wider one takes more registers
_ARITHMETIC = {"add", "subtract", "multiply", "negative"}
_NUMBER = {kind: number for number, kind in enumerate(_KINDS)}


class Bytecode(NamedTuple):
    interpreter: str
    code: bytes
    registers: int


def _interpreter(operations: set[str]) -> str:
    def each_lane(target: str, value: str) -> str:
        return f"for j in range(width): i = begin + j; {target} = {value}"

    result, operands = "registers[out + j]", [f"registers[{name} + j]" for name in "abc"]
    lines = {
        "end": "break",
        "case": "at = np.uint64(code[at + np.uint64(2 + registers[out])]); continue",
        "constant": each_lane(
            result, "from_bits64(np.uint64(np.uint32(first_word)) | np.uint64(second_word) << np.uint64(32))"
        ),
        "sum_of_products": "vectors.sum_of_products(registers, out, code, at + SIZE, first_word, width); "
        "at += np.uint64(2 * first_word)",
        **{kind: each_lane(f"{kind[3:]}[i + first_word]", result) for kind in _STORES},
        **{kind: each_lane(result, read.format("first_word")) for kind, read in READS.items()},
        **{op: each_lane(result, CODE[op].format(*operands)) for op in CODE if op in operations | _USUAL},
    }
    branches = "".join(
        f"            {'el' * bool(k)}if kind == {_NUMBER[kind]}:\n                {line}\n"
        for k, (kind, line) in enumerate(lines.items())
    )
    return f"""{HEADER}\
    SIZE = np.uint64(5)
    for begin in range(0, lanes, {WIDEST}):
        width, at = min(lanes - begin, {WIDEST}), np.uint64(0)
        while True:
            kind, out = code[at], code[at + np.uint64(1)] * width
            first_word, second_word = code[at + np.uint64(2)], code[at + np.uint64(3)]
            a, b, c = first_word * width, second_word * width, code[at + np.uint64(4)] * width
            if kind < {len(_FUSED)}:
                vectors.multiply_add(registers, out, a, b, c, 1.0 - 2 * kind, width)
                at += SIZE
                continue
{branches}\
            at += SIZE
"""


def _instruction(kind: str, register: int, *operands: int) -> list[int]:
    return [_NUMBER[kind], register, *operands, 0, 0, 0][:5]


def _read(leaf: Expr, register: int, rows: TileLayout) -> list[int]:
    if leaf.op == "constant":
        return _instruction("constant", register, *struct.unpack("<ii", struct.pack("<d", leaf.label)))
    kind, offset = place(leaf, rows)
    return _instruction(kind, register, offset)


def _operation(node: Expr, readers: Counter[Expr]) -> tuple[str, tuple[Expr, ...]]:
    """A node's kind of instruction, and its operands. A sum takes in a product that nothing else reads."""

    def factors(term: Expr) -> tuple[Expr, ...]:
        return term.args if term.op == "multiply" and readers[term] == 1 else (term, ONE)

    match node.op, node.args:
        case "add", (a, b):
            return _FUSED[0], (*factors(a), b) if factors(a)[0] is not a else (*factors(b), a)
        case "subtract", (a, b):
            return _FUSED[1], (*factors(b), a)
        case "multiply", (a, b):
            return _FUSED[0], (a, b, _NOTHING)
        case "negative", (a,):
            return _FUSED[1], (*factors(a), _NOTHING)
    return node.op, node.args


def _operations(results: list[Expr]) -> dict[Expr, tuple[str, tuple[Expr, ...]]]:
    """Of the nodes that have instructions of their own, in an order in which few must wait for the one before."""
    nodes = in_order([_NOTHING, ONE, *results])
    readers = Counter([*results, *(arg for node in nodes for arg in node.args)])
    operations = {node: _operation(node, readers) for node in nodes}
    fused = {arg for node, (_, args) in operations.items() for arg in {*node.args} - {*args}}
    kept = [node for node in nodes if node not in fused]
    ordered = dict[Expr, tuple[str, tuple[Expr, ...]]]()
    for first in range(0, len(kept), _WINDOW):
        depths = dict[Expr, int]()
        for node in kept[first : first + _WINDOW]:
            depths[node] = 1 + max((depths.get(arg, 0) for arg in operations[node][1]), default=0)
        ordered |= {node: operations[node] for node in sorted(depths, key=depths.__getitem__)}
    return ordered


def _case(outputs: Assignments, rows: TileLayout) -> tuple[list[int], int]:
    """Its code and its number of registers. Each is used again as soon as its value has been read for the last time."""
    operations = _operations(list(outputs.values()))
    last_reader = {arg: node for node, (_, args) in operations.items() for arg in args}
    results, register, free, count, code = set(outputs.values()), dict[Expr, int](), list[int](), 0, list[int]()
    for node, (kind, args) in operations.items():
        register[node] = free.pop() if free else count
        count = max(count, register[node] + 1)
        operands = [register[arg] for arg in args]
        if kind == "sum_of_products":
            code += _instruction(kind, register[node], len(operands) // 2) + operands
        else:
            code += _instruction(kind, register[node], *operands) if operands else _read(node, register[node], rows)
        free += [register[arg] for arg in dict.fromkeys(args) if last_reader[arg] is node and arg not in results]
    for target, root in outputs.items():
        kind, offset = place(target, rows)
        code += _instruction(f"to {kind}", register[root], offset)
    return code + _instruction("end", 0), count


def write_bytecode(cases: Cases, rows: TileLayout) -> Bytecode:
    bodies, counts = zip(*(_case(each, rows) for each in cases.changes()), strict=True)
    head = [*_read(cases.selector, 0, rows), _NUMBER["case"], 0]
    places = len(head) + len(bodies) + np.cumsum([0, *map(len, bodies[:-1])])
    code = np.concatenate([head, places, *bodies]).astype(np.int32)
    return Bytecode(_interpreter({node.op for node in cases.nodes()} - _ARITHMETIC), code.tobytes(), max(*counts, 1))
