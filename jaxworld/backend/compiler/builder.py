"""Builds the IR, with constant folding and common subexpression elimination as it goes."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxworld.backend.compiler.graph import Axis, Node, Region, Shape, Value, keep_outputs

MAX_LANES = 64  # an array of at most this many elements is one vector in registers
BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

_MAX_SELECTED_WINDOWS = 2  # a scatter of more is a loop
# Folded for integers and flags alone, which is what makes indices static. LLVM folds the rest.
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select": np.where,
    "convert": np.asarray,
}


def identity_element(combiner: str, dtype: np.dtype) -> np.ndarray:
    """Returns the value that leaves the other operand of `combiner` unchanged, such as 0 for "add"."""
    if combiner in ("add", "or", "xor"):
        return np.zeros((), dtype)
    if combiner == "mul":
        return np.ones((), dtype)
    if combiner == "and":
        return np.asarray(~np.zeros((), dtype))
    if dtype.kind == "b":
        return np.asarray(combiner == "min")
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(highest if combiner == "min" else lowest, dtype)


def _uniform_value(value: Value) -> Any:
    """Returns the number that fills a constant, or None if it is no constant or its elements differ."""
    node = value.node
    if node is not None and node.operation == "view" and node.inputs[0].size == 1:
        value = node.inputs[0]
    if value.constant is None or not 0 < value.size <= MAX_LANES:
        return None
    first = value.constant.flat[0]
    return first if value.size == 1 or (value.constant == first).all() else None


class Builder:
    """Appends nodes to the current region. Each method returns the resulting values."""

    def __init__(self) -> None:
        self.region = Region()
        self._constants: dict[Hashable, Value] = {}
        self._cse: dict[Hashable, Value] = {}  # in this region or round it
        self._known_flags: dict[Value, Value] = {}  # flags that the enclosing branches have settled

    def constant(self, array: Any, dtype: np.dtype | None = None) -> Value:
        """Returns a constant. Equal ones are the same object."""
        array = np.asarray(array, dtype, order="C")
        key = array.shape, array.dtype, array.tobytes()
        if key not in self._constants:
            self._constants[key] = Value(array.shape, array.dtype, array)
        return self._constants[key]

    def append(self, node: Node) -> list[Value]:
        """Adds a node as it is, and returns its outputs."""
        for output in node.outputs:
            output.node = node
        self.region.nodes.append(node)
        return node.outputs

    def _make(self, operation: str, inputs: list[Value], shape: Shape, dtype: np.dtype, params: Any = None) -> Value:
        if 0 in shape:
            return self.constant(np.zeros(shape, dtype))
        key = operation, shape, dtype, params, *inputs
        if key not in self._cse:
            self._cse[key] = self.append(Node(operation, inputs, [Value(shape, dtype)], params))[0]
        return self._known_flags.get(self._cse[key], self._cse[key])

    def iota(self, shape: Shape, axis: int, dtype: np.dtype = INT32) -> Value:
        """Returns an array of each element's index along an axis."""
        if math.prod(shape) <= MAX_LANES:
            return self.constant(np.indices(shape)[axis].astype(dtype))
        return self.convert(self._make("iota", [], shape, INT32, axis), dtype)

    def elementwise(self, operation: str, *operands: Value | int, dtype: np.dtype | None = None) -> Value:
        """Operands broadcast as in `lax`. A number takes the type of the first operand."""
        first = operands[0]
        assert isinstance(first, Value)
        inputs = [
            self._known_flags.get(item, item) if isinstance(item, Value) else self.constant(item, first.dtype)
            for item in operands
        ]
        shape = first.shape
        if any(item.shape != shape for item in inputs):
            shape = np.broadcast_shapes(*(item.shape for item in inputs))
            inputs = [self.broadcast(item, shape, range(len(item.shape))) for item in inputs]
        if dtype is None:
            dtype = BOOL if operation in (*COMPARISONS, "is_finite") else inputs[-1].dtype
        return self._simplify(operation, inputs, dtype) or self._make(operation, inputs, shape, dtype)

    def _simplify(self, operation: str, inputs: list[Value], dtype: np.dtype) -> Value | None:
        if operation == "select":
            flag = _uniform_value(inputs[0])
            if flag is not None or inputs[1] is inputs[2]:
                return inputs[1] if flag else inputs[2]
        if operation not in _FOLDS or dtype.kind == "f" or inputs[-1].dtype.kind == "f":
            return None
        if inputs[0].size <= MAX_LANES and all(item.constant is not None for item in inputs):
            with np.errstate(over="ignore"):
                return self.constant(np.asarray(_FOLDS[operation](*(item.constant for item in inputs))).astype(dtype))
        if operation in ("add", "mul", "and", "or"):
            for known, other in (inputs, inputs[::-1]):
                if (number := _uniform_value(known)) is None:
                    continue
                if number == identity_element(operation, dtype):
                    return other
                if dtype == BOOL:
                    return known
        return None

    def convert(self, value: Value, dtype: np.dtype) -> Value:
        """Converts to another dtype."""
        return value if value.dtype == dtype else self.elementwise("convert", value, dtype=dtype)

    def select(self, flag: Value, chosen: Value, otherwise: Value) -> Value:
        """Chooses elementwise, as `jnp.where` does."""
        return self.elementwise("select", flag, chosen, otherwise)

    def clamped(self, index: Value, highest: int) -> Value:
        """Returns an index of any integer type as an int32 from 0 to `highest`."""
        if highest <= 0:
            return self.broadcast(self.constant(0, INT32), index.shape, ())
        index = self.convert(index, INT32) if index.dtype.itemsize < INT32.itemsize else index
        return self.convert(self.elementwise("min", self.elementwise("max", index, 0), highest), INT32)

    def view(self, operand: Value, shape: Shape, axes: Sequence[Axis], starts: Sequence[Value] = ()) -> Value:
        """Returns a slice, transpose, broadcast or gather. There is one of `starts`, of the result's shape, for each
        axis with `has_start`.
        """
        operand = self._known_flags.get(operand, operand)
        if 0 in shape or 0 in operand.shape:
            return self.constant(np.zeros(shape, operand.dtype))
        axes, starts = _with_static_starts(axes, starts)
        axes = [
            Axis(None, axis.offset, 1, axis.has_start)
            if axis.source_axis is None or shape[axis.source_axis] == 1
            else axis
            for axis in axes
        ]
        node = operand.node
        if node is not None and node.operation == "view" and len(node.inputs) == 1:
            composed, scaled_starts = self._compose_views(node.params, axes, starts)
            return self.view(node.inputs[0], shape, composed, scaled_starts)
        if not starts:
            if operand.shape == shape and axes == [Axis(n if size > 1 else None) for n, size in enumerate(shape)]:
                return operand
            if operand.constant is not None and math.prod(shape) <= MAX_LANES:
                grid = np.indices(shape)
                index = [
                    axis.offset + (0 if axis.source_axis is None else axis.stride * grid[axis.source_axis])
                    for axis in axes
                ]
                return self.constant(np.broadcast_to(operand.constant[tuple(index)], shape))
        return self._make("view", [operand, *starts], shape, operand.dtype, tuple(axes))

    def _compose_views(
        self, inner: Sequence[Axis], outer: list[Axis], starts: list[Value]
    ) -> tuple[list[Axis], list[Value]]:
        """A view of a view without starts, as one view."""
        start_of = dict(zip((n for n, axis in enumerate(outer) if axis.has_start), starts, strict=True))
        axes = []
        scaled_starts = []
        for axis in inner:
            if axis.source_axis is None:
                axes.append(axis)
                continue
            then = outer[axis.source_axis]
            axes.append(then._replace(offset=axis.offset + axis.stride * then.offset, stride=axis.stride * then.stride))
            if then.has_start:
                scaled_starts.append(self.elementwise("mul", start_of[axis.source_axis], axis.stride))
        return axes, scaled_starts

    def broadcast(self, operand: Value, shape: Shape, places: Sequence[int]) -> Value:
        """Broadcasts to a shape. `places` says which axis of the result each of the operand's becomes."""
        if operand.shape == shape and list(places) == list(range(len(shape))):
            return operand
        axes = [Axis(place if size > 1 else None) for place, size in zip(places, operand.shape, strict=True)]
        return self.view(operand, shape, axes)

    def at(self, operand: Value, positions: dict[int, int]) -> Value:
        """Indexes some axes at fixed positions, and drops those axes."""
        kept = [axis for axis in range(len(operand.shape)) if axis not in positions]
        axes = [
            Axis(None, positions[axis]) if axis in positions else Axis(kept.index(axis))
            for axis in range(len(operand.shape))
        ]
        return self.view(operand, tuple(operand.shape[axis] for axis in kept), axes)

    def slice(self, operand: Value, axis: int, start: int, size: int) -> Value:
        """Returns `size` elements from `start` along an axis."""
        axes = [Axis(other, start if other == axis else 0) for other in range(len(operand.shape))]
        return self.view(operand, (*operand.shape[:axis], size, *operand.shape[axis + 1 :]), axes)

    def reshape(self, operand: Value, shape: Shape, dtype: np.dtype | None = None) -> Value:
        """Reshapes. With a `dtype`, the same bytes are also read as that type."""
        dtype = operand.dtype if dtype is None else dtype
        if operand.constant is not None:
            return self.constant(operand.constant.ravel().view(dtype).reshape(shape))
        long_axes = [axis for axis, size in enumerate(shape) if size != 1]
        if dtype == operand.dtype and [shape[axis] for axis in long_axes] == [n for n in operand.shape if n != 1]:
            places = iter(long_axes)
            return self.view(operand, shape, [Axis(next(places) if size != 1 else None) for size in operand.shape])
        if operand.node is not None and operand.node.operation == "reshape":
            return self.reshape(operand.node.inputs[0], shape, dtype)
        return self._make("reshape", [operand], shape, dtype)

    def concatenate(self, pieces: Sequence[Value], axis: int) -> Value:
        """Joins arrays along an axis."""
        pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
        first = pieces[0]
        if len(pieces) == 1:
            return first
        constants = [piece.constant for piece in pieces if piece.constant is not None]
        if len(constants) == len(pieces):
            return self.constant(np.concatenate(constants, axis))
        shape = (*first.shape[:axis], sum(piece.shape[axis] for piece in pieces), *first.shape[axis + 1 :])
        return self._make("concatenate", list(pieces), shape, first.dtype, axis)

    def reduce(self, combiner: str, operand: Value, axes: Sequence[int]) -> Value:
        """Reduces some axes with an elementwise operation, such as "add"."""
        shape = tuple(size for axis, size in enumerate(operand.shape) if axis not in axes)
        if not operand.size:
            return self.broadcast(self.constant(identity_element(combiner, operand.dtype)), shape, ())
        if math.prod(shape) == operand.size:
            return self.reshape(operand, shape)
        return self._make("reduce", [operand], shape, operand.dtype, (combiner, tuple(sorted(axes))))

    def scatter(
        self,
        combiner: str | None,
        operand: Value,
        updates: Value,
        axes: Sequence[Axis],
        starts: Sequence[Value],
        valid: Value,
        looped: Sequence[int],
    ) -> Value:
        """Writes windows of `updates` one after another, or combines them with what is there.

        Args:
            looped: the axes of `updates` that count windows. `starts` and `valid` have those axes alone.
            valid: false for a window that is left out.
        """
        if not updates.size or not operand.size:
            return operand
        if operand.size > MAX_LANES or valid.size > _MAX_SELECTED_WINDOWS:
            kept, moving = _with_static_starts(axes, starts)
            params = combiner, tuple(kept), tuple(looped)
            return self._make("scatter", [operand, updates, valid, *moving], operand.shape, operand.dtype, params)
        for window in np.ndindex(valid.shape):
            here = dict(enumerate(window))
            inside, new = self._window(
                operand.shape,
                updates,
                axes,
                [self.at(start, here) for start in starts],
                dict(zip(looped, window, strict=True)),
            )
            new = new if combiner is None else self.elementwise(combiner, operand, new)
            operand = self.select(self.elementwise("and", inside, self.at(valid, here)), new, operand)
        return operand

    def _window(
        self, shape: Shape, updates: Value, axes: Sequence[Axis], starts: list[Value], window: dict[int, int]
    ) -> tuple[Value, Value]:
        """Returns a mask of the elements that one scatter window covers, and the update for each element."""
        inside = self.constant(np.ones(shape, bool))
        moving = iter(starts)
        sources = [Axis(None, window.get(axis, 0)) for axis in range(len(updates.shape))]
        places: dict[int, Value] = {}
        for number, axis in enumerate(axes):
            first = next(moving) if axis.has_start else self.constant(0, INT32)
            if axis.source_axis in window:
                first = self.elementwise("add", first, window[axis.source_axis])
            extent = 1 if axis.source_axis is None or axis.source_axis in window else updates.shape[axis.source_axis]
            if extent == 1:
                covered = self.elementwise("eq", self.iota(shape, number), first)
            else:
                assert axis.source_axis is not None
                place = self.elementwise("sub", self.iota(shape, number), first)
                places[axis.source_axis] = self.clamped(place, extent - 1)
                sources[axis.source_axis] = Axis(None, has_start=True)
                covered = self.elementwise("eq", places[axis.source_axis], place)
            inside = self.elementwise("and", inside, covered)
        return inside, self.view(updates, shape, sources, [places[axis] for axis in sorted(places)])

    @contextlib.contextmanager
    def _inside(self, region: Region) -> Iterator[None]:
        outside = self.region, self._cse, self._known_flags
        self.region = region
        self._cse = dict(self._cse)
        self._known_flags = dict(self._known_flags)
        yield
        self.region, self._cse, self._known_flags = outside

    def cond(self, index: Value, branches: Sequence[Callable[[], list[Value]]]) -> list[Value]:
        """Adds a branch. An index out of range takes the last one, and results that all share bypass it."""
        index = self._known_flags.get(index, index)
        if index.constant is not None:
            number = int(index.constant)
            return branches[number if 0 <= number < len(branches) else -1]()
        source = index.node
        if len(branches) == 2 and source and source.operation == "convert" and source.inputs[0].dtype == BOOL:
            index = source.inputs[0]  # branch on the flag itself, not on its conversion to an integer
        regions = [Region() for _ in branches]
        for number, (region, branch) in enumerate(zip(regions, branches, strict=True)):
            with self._inside(region):
                if index.dtype == BOOL:
                    self._assume_flag(index, bool(number))
                region.results = branch()
        options = list(zip(*(region.results for region in regions), strict=True))
        differs = [len(set(values)) > 1 for values in options]
        node = Node("cond", [index], [values[0].like() for values in options], regions=regions)
        results = [new if changed else old[0] for new, changed, old in zip(node.outputs, differs, options, strict=True)]
        keep_outputs(node, differs)
        self.append(node)
        return results

    def _assume_flag(self, flag: Value, holds: bool) -> None:
        """Records a flag's value inside a branch on it, so that masks on the same flag fold away."""
        self._known_flags[flag] = self.constant(np.full(flag.shape, holds))
        node = flag.node
        if node is None or node.inputs[0].size != 1:
            return
        if node.operation == "not":
            self._assume_flag(node.inputs[0], not holds)
        elif node.operation == ("and" if holds else "or") or (node.operation == "view" and len(node.inputs) == 1):
            for part in node.inputs:
                self._assume_flag(part, holds)

    def loop(
        self,
        first: Sequence[Value],
        test: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], list[Value]],
        counted: bool,
    ) -> list[Value]:
        """Adds a while loop. A `counted` one is known to end, and uses no fuel. Unchanged carries are hoisted."""
        carries = [value.like() for value in first]
        test_region = Region(carries)
        body_region = Region(carries)
        with self._inside(test_region):
            test_region.results = [test(carries)]
        with self._inside(body_region):
            body_region.results = body(carries)
        changes = [carry.size > 0 and carry is not new for carry, new in zip(carries, body_region.results, strict=True)]
        unchanged = {carry: old for carry, old, changed in zip(carries, first, changes, strict=True) if not changed}
        node = Node("while", list(first), [value.like() for value in first], counted, [test_region, body_region])
        results = [unchanged.get(carry, output) for carry, output in zip(carries, node.outputs, strict=True)]
        keep_outputs(node, changes)
        if unchanged:
            test_region.substitute(unchanged)
            body_region.substitute(unchanged)
        self.append(node)
        return results


def _with_static_starts(axes: Sequence[Axis], starts: Sequence[Value]) -> tuple[list[Axis], list[Value]]:
    """Moves the starts that are one constant into their axes' offsets."""
    remaining = iter(starts)
    kept_axes = []
    kept_starts = []
    for axis in axes:
        if axis.has_start:
            start = next(remaining)
            if (offset := _uniform_value(start)) is None:
                kept_starts.append(start)
            else:
                axis = axis._replace(offset=axis.offset + int(offset), has_start=False)
        kept_axes.append(axis)
    return kept_axes, kept_starts
