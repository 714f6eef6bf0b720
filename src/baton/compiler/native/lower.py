"""From a fused group of operators to a function of the loop language."""

from collections.abc import Hashable, Iterator
from typing import Any

from baton import ir
from baton.base import dims, dtypes
from baton.base.dims import Shape, Symbol
from baton.base.target import Target
from baton.compiler import kernels
from baton.compiler.kernels.product import Product
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.compiler.passes.chain import BLOCK_ROWS, Keep, rowwise_of, stages_of
from baton.compiler.passes.fuse import is_anchor, read_elsewhere
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Expr, Function, TensorType, loops, te
from baton.ir.te.autoschedule import produce, store
from baton.ir.te.kernel import KernelBuilder, Memory
from baton.ir.te.tensor import Extern
from baton.ops.scatter import ScatterElements, ScatterND
from baton.ops.shape import Rearrangement

IN_PLACE = "InPlace"  # The attribute of a group whose result is in the memory of a parameter: which one.


def replaceable_params(group: Function) -> list[int]:
    """The parameters whose memory can take the result.

    Either a scatter copies one before it changes a few elements, or each element is read just as its place is written.
    """
    root, nodes = group.body, ir.post_order(group.body)
    if isinstance(root, Call) and isinstance(root.attrs, ScatterElements | ScatterND):
        readers = sum(node.children.count(root.args[0]) for node in nodes)
        return [group.params.index(root.args[0])] if root.args[0] in group.params and readers == 1 else []
    if any(isinstance(node, Call) and is_anchor(node) and not _writes_once(node) for node in nodes):
        return []
    result, elsewhere = root.tensor_type, read_elsewhere(root)
    alike = [x for x in group.params if (x.tensor_type.size, x.tensor_type.dtype) == (result.size, result.dtype)]
    return [group.params.index(x) for x in alike if x not in elsewhere]


def _writes_once(anchor: Call) -> bool:
    """Whether its template hands over each element once, so that the result may replace what is added to it."""
    return isinstance(anchor.attrs, Product) and anchor.attrs.parts[0].is_scalar


def structure(group: Function) -> Hashable:
    """Equal for groups that compute the same thing, whatever their layers are called."""
    numbers: dict[Expr, int] = {}
    parts: list[tuple[Any, ...]] = []
    for node in ir.post_order(group)[:-1]:
        detail = node.value.tobytes() if isinstance(node, ir.Constant) else getattr(node, "attrs", None)
        parts.append((type(node), detail, node.checked_type, tuple(numbers[child] for child in node.children)))
        numbers[node] = len(numbers)
    return tuple(parts), group.attrs.get(IN_PLACE), group.attrs.get(BLOCK_ROWS)


def lower(group: Function, target: Target) -> loops.Function:
    """Its buffers are the group's parameters and then its results."""
    kernel = KernelBuilder(target)
    results = group.body.fields if isinstance(group.body, ir.Tuple) else (group.body,)
    types = [node.tensor_type for node in (*group.params, *results)]
    buffers = [loops.Buffer(f"b{i}", type_.dtype, type_.size) for i, type_ in enumerate(types)]
    views = [kernel.view(buffer, type_.shape) for buffer, type_ in zip(buffers, types, strict=True)]
    tensors: dict[Expr, Any] = dict(zip(group.params, views, strict=False))
    outputs = dict(zip(results, views[len(group.params) :], strict=True))
    if IN_PLACE in group.attrs:
        replaced = group.params[group.attrs[IN_PLACE]]
        shape = replaced.tensor_type.shape
        tensors[replaced] = views[-1] if shape == views[-1].shape else kernel.view(buffers[-1], shape)
    if BLOCK_ROWS in group.attrs:
        _chain(kernel, group, tensors, outputs)
    elif 0 not in views[-1].shape:
        for work in _link(kernel, group.body, tensors, views[-1]):
            work.share_out(kernel)
    return kernel.finish(buffers, open_sizes(group))


def _chain(kernel: KernelBuilder, group: Function, tensors: dict[Expr, Any], outputs: dict[Expr, Memory]) -> None:
    """
    parallel for block in rows:
        for each link:
            compute(block)      # And its halo. Into memory of the thread's own, unless it is a result.
    """
    nodes = ir.post_order(group.body)
    ends = [*(node for node in nodes if is_call(node, Keep)), list(outputs)[-1]]
    links = [rowwise_of(node) for node in nodes if isinstance(node, Call) and is_anchor(node)]
    stages = stages_of([link for link in links if link])
    blocks = Pieces(Range.upto(stages[-1].rows), int(group.attrs[BLOCK_ROWS]), halves=True)
    first_rows = [Symbol.fresh("first_row") for _ in stages]
    private: list[loops.Buffer] = []
    works: list[tuple[int, Work]] = []
    for number, (end, stage) in enumerate(zip(ends, stages, strict=True)):
        if (memory := outputs.get(end)) is None:
            row = end.tensor_type.size // stage.rows
            private.append(loops.Buffer("kept", end.tensor_type.dtype, stage.most(blocks.most) * row))
            memory = kernel.view(private[-1], end.tensor_type.shape, origin=-first_rows[number] * row)
        root = end.children[0] if is_call(end, Keep) else end
        works += ((number, work) for work in _link(kernel, root, tensors, memory))
        tensors[end] = memory
    for (task,) in kernel.tasks([blocks.count]):
        block = blocks.at(kernel, task)
        ranges = [stage.range(kernel, block) for stage in stages]
        for first_row, rows in zip(first_rows, ranges, strict=True):
            kernel.emit(loops.Let(first_row, loops.index(rows.first)))
        for buffer in private:
            kernel.provide(buffer)
        for number, work in works:
            for index in kernel.grid((*work.batch, *work.parts)):
                work.compute(ranges[number].scaled(work.rows // stages[number].rows), *index)


def _link(kernel: KernelBuilder, root: Expr, tensors: dict[Expr, Any], output: Memory) -> Iterator[Work]:
    """Write `root`, which has at most one heavy operator beyond the `tensors`. What is left to do is yielded."""
    nodes = ir.post_order(root, tensors)
    anchor = next((node for node in nodes if isinstance(node, Call) and is_anchor(node)), None)
    moves: list[Call] = []  # The rearrangements between the anchor and the result.
    downstream: set[Expr | None] = {anchor}
    for node in nodes:
        if not downstream.isdisjoint(node.children):
            downstream.add(node)
            moves += [node] if isinstance(node, Call) and isinstance(node.attrs, Rearrangement) else []
        if node is anchor:
            tensors[node] = te.placeholder(node.tensor_type.shape, node.tensor_type.dtype)
        else:
            tensors[node] = _tensor(node, [tensors[child] for child in node.children])
    formula, heavy = tensors[root], tensors[anchor or root]

    def epilogue(indices: Shape, value: loops.Expr) -> None:
        assert anchor
        for move in moves:
            indices = move.attrs.destination(move.args[0].checked_type, indices)
        with kernel.pinned(heavy, kernel.variable(value.astype(anchor.tensor_type.dtype))):
            kernel.write(output, indices, formula[indices])

    if anchor is None:
        store(kernel, formula, output)
    elif template := kernels.template_for(anchor, kernel.target.scalar):
        yield from template.build(kernel, anchor.attrs, epilogue, *(tensors[arg] for arg in anchor.args)) or ()
    else:
        result = _tensor(anchor, [tensors[arg] for arg in anchor.args])
        if anchor is root and result.dtype == output.dtype and isinstance(result.body, Extern):
            store(kernel, result, output)
        else:
            produce(kernel, result, epilogue)


def _tensor(node: Expr, operands: list[Any]) -> Any:
    if isinstance(node, ir.Constant):
        literal = loops.const(dtypes.widen(node.value).item(), node.tensor_type.dtype)
        return te.compute(node.value.shape, lambda *_: literal)
    return node.attrs.compute(*operands) if isinstance(node, Call) else operands


def open_sizes(group: Function) -> tuple[Symbol, ...]:
    """Those that its kernel takes as arguments."""
    nodes = ir.post_order(group)[:-1]
    shapes = [node.checked_type.shape for node in nodes if isinstance(node.checked_type, TensorType)]
    in_types = {symbol for shape in shapes for size in shape for symbol in dims.symbols(size)}
    return tuple(sorted(in_types.union(*(node.attrs.symbols() for node in nodes if isinstance(node, Call))), key=str))
