"""The compiler's intermediate representation (IR), a dataflow graph, and the passes that optimise it.

A graph has far fewer operations than JAX has primitives:

- `constant`, `iota`, and the elementwise operations of `arithmetic.py`, whose operands all have the result's shape
- `view`: a slice, transpose, broadcast or gather
- `reshape`: the same bytes under another shape or type
- `concatenate`, `reduce` and `scatter`
- `cond` and `while`, whose regions use outer values directly, and `call`, which runs another kernel
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Value:
    """An array in SSA form. Two values are equal only if they are the same object."""

    __slots__ = ("constant", "dtype", "node", "shape", "size")

    def __init__(self, shape: Shape, dtype: np.dtype, constant: np.ndarray | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        self.constant = constant
        self.node: Node | None = None  # None for an argument or a constant

    def like(self) -> Value:
        """Returns a new value of the same shape and dtype."""
        return Value(self.shape, self.dtype)


class Axis(NamedTuple):
    """Where a view or a scatter is along one axis of its operand: at `offset + stride * index[follows]`, plus a start.

    Starts are further inputs of the node. The importer has clamped them, so no access is out of bounds.
    """

    source_axis: int | None  # an axis of a view's result, or of a scatter's updates
    offset: int = 0
    stride: int = 1
    has_start: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """One operation."""

    operation: str
    inputs: list[Value]
    outputs: list[Value]
    params: Any = None  # what the operation needs besides arrays, such as a view's axes
    regions: list[Region] = field(default_factory=list)  # a cond's branches; a while's test and body

    def uses(self) -> Iterator[Value]:
        """Yields its inputs, and every value that is read inside its regions."""
        yield from self.inputs
        for region in self.regions:
            yield from region.uses()


@dataclass(eq=False, slots=True)
class Region:
    """A sequence of nodes: a whole program, a branch, or the test or body of a loop."""

    arguments: list[Value] = field(default_factory=list)  # a while's test and body share theirs
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def uses(self) -> Iterator[Value]:
        """Yields every value that it reads or returns."""
        for node in self.nodes:
            yield from node.uses()
        yield from self.results

    def walk(self) -> Iterator[Node]:
        """Yields its nodes, and those of the regions inside it."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def substitute(self, replacements: dict[Value, Value]) -> None:
        """Replaces every use of some values, in nested regions too."""
        self.results = [replacements.get(value, value) for value in self.results]
        for node in self.nodes:
            node.inputs = [replacements.get(value, value) for value in node.inputs]
            for region in node.regions:
                region.substitute(replacements)


def remove_dead_code(program: Region) -> None:
    """Drops what no result needs, down to single results of branches and single carries of loops."""
    loop_of = {
        carry: (node, place)
        for node in program.walk()
        if node.operation == "while"
        for place, carry in enumerate(node.regions[1].arguments)
    }
    live: set[Value] = set()
    pending = list(program.results)
    while pending:
        value = pending.pop()
        if value in live:
            continue
        live.add(value)
        node = value.node
        if value in loop_of:
            loop, place = loop_of[value]
            pending += [loop.inputs[place], loop.regions[1].results[place]]
        elif node is not None and node.operation == "while":
            test, body = node.regions
            pending += [test.results[0], body.arguments[node.outputs.index(value)]]
        elif node is not None:
            pending += node.inputs
            pending += [branch.results[node.outputs.index(value)] for branch in node.regions]
    _sweep(program, live)


def _sweep(region: Region, live: set[Value]) -> None:
    region.nodes = [node for node in region.nodes if not live.isdisjoint(node.outputs)]
    for node in region.nodes:
        if node.operation == "cond":
            keep_outputs(node, [output in live for output in node.outputs])
        elif node.operation == "while":
            keep_outputs(node, [carry in live for carry in node.regions[1].arguments])
        for inner in node.regions:
            _sweep(inner, live)


def keep_outputs(node: Node, kept: list[bool]) -> None:
    """Leaves a cond or a while with only some of its outputs."""

    def kept_only(values: list[Value]) -> list[Value]:
        return [value for value, keep in zip(values, kept, strict=True) if keep]

    node.outputs = kept_only(node.outputs)
    if node.operation == "cond":
        for branch in node.regions:
            branch.results = kept_only(branch.results)
        return
    test, body = node.regions
    node.inputs = kept_only(node.inputs)
    body.results = kept_only(body.results)
    test.arguments = body.arguments = kept_only(body.arguments)


def sink_into_branches(region: Region) -> None:
    """Moves work that only one branch needs into that branch, so that it costs nothing when the other is taken."""
    needed_in = dict.fromkeys(region.results, region)
    sunk: dict[Region, list[Node]] = {region: []}

    def record_use(values: Iterator[Value] | list[Value], user: Region) -> None:
        for value in values:
            needed_in[value] = user if needed_in.get(value, user) is user else region

    for node in reversed(region.nodes):
        users = {needed_in[output] for output in node.outputs if output in needed_in}
        destination = users.pop() if len(users) == 1 else region
        sunk.setdefault(destination, []).append(node)
        if destination is region and node.operation == "cond":
            record_use(node.inputs, region)
            for branch in node.regions:
                record_use(branch.uses(), branch)
        else:
            record_use(node.uses(), destination)

    region.nodes = []
    for destination, nodes in sunk.items():
        destination.nodes = nodes[::-1] + destination.nodes
    for node in region.nodes:
        for inner in node.regions:
            sink_into_branches(inner)
