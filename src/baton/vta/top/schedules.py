"""One schedule for every packed product: load, multiply, finish on the ALU and store, a tile at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from baton import BatonError, autotvm, te, topi
from baton.vta.environment import get_env
from baton.vta.lowering.expansion import may_need_scratch
from baton.vta.top import products
from baton.vta.top.tiling import Tile, Tiling

_DENSE_KNOBS = ("tile_b", "tile_ci", "tile_co", "oc_nthread")


def _schedule(cfg: Any, outs: Any) -> te.Schedule:
    """`outs` holds one tensor: the product, then stages that work element by element, and last a cast."""
    env, [result] = get_env(), [outs] if isinstance(outs, te.Tensor) else outs
    schedule = te.create_schedule(result.op)
    sums, finishing, operands, reread = _stages(result)
    if sums is result or result.dtype != env.out_dtype:
        raise BatonError(f"VTA stores only {env.out_dtype}, so the product must be followed by a cast to that")
    scratch = [sums] if any(may_need_scratch(each.op.body[0], env.design) for each in finishing) else []
    tile = _tiling(sums, [*operands, *reread, *scratch]).chosen(cfg)
    staged, kernel = sums.op.input_tensors
    tiles = _tile_result(schedule[result], tile)

    for tensor in operands:
        readers = [each for each in finishing if tensor in each.op.input_tensors]
        if not isinstance(tensor.op, te.PlaceholderOp):
            loaded = tensor
        elif readers:
            loaded = schedule.cache_read(tensor, env.acc_scope, readers)
        else:
            raise BatonError(f"the last stage can only be a cast, and it reads {tensor.name}")
        _place(schedule[loaded], env.acc_scope, schedule[result], tiles, env.dma_copy)
    for tensor in finishing:
        _place(schedule[tensor], env.acc_scope, schedule[result], tiles, env.alu)

    stage = schedule[sums]
    stage.set_scope(env.acc_scope)
    stage.compute_at(schedule[result], tiles)
    (*pixels, batch_lane, output_lane), (block, *window, lane) = stage.op.axis, stage.op.reduce_axis
    blocks, block = stage.split(block, tile.tile_ci)
    stage.reorder(blocks, *pixels, block, *window, batch_lane, output_lane, lane)
    stage.tensorize(batch_lane, env.gemm)
    _place(schedule[staged], env.inp_scope, stage, blocks, env.dma_copy)
    _place(schedule[schedule.cache_read(kernel, env.wgt_scope, [sums])], env.wgt_scope, stage, blocks, env.dma_copy)
    return schedule


def _stages(result: Any) -> tuple[Any, list[Any], list[Any], list[Any]]:
    """The product; the stages for the ALU; what those need loaded; and the stages that are read more than once."""
    found, readings = [result], Counter[Any]()
    for tensor in found:
        if products.TAG not in getattr(tensor.op, "attrs", {}) and (tensor is result or not _is_loaded(tensor)):
            found += [source for source in tensor.op.input_tensors if source not in readings]
            readings.update(tensor.op.input_tensors)
    [sums, *others] = [tensor for tensor in found if products.TAG in getattr(tensor.op, "attrs", {})]
    if others:
        raise BatonError("a kernel for VTA has one product; build each on its own")
    rest = [tensor for tensor in found[1:] if tensor is not sums]
    finishing, operands = ([each for each in rest if _is_loaded(each) == loaded] for loaded in (False, True))
    return sums, finishing, operands, [tensor for tensor, count in readings.items() if count > 1]


def _is_loaded(tensor: Any) -> bool:
    """An argument, or one that is widened on its way in."""
    if isinstance(tensor.op, te.PlaceholderOp):
        return True
    match tensor.op.body:
        case [te.tir.Apply(operation="cast", args=[te.tir.BufferLoad(tensor=source)])]:
            return isinstance(source.op, te.PlaceholderOp)
    return False


def _tiling(sums: Any, operands: Sequence[Any]) -> Tiling:
    def blocks(tensor: Any) -> tuple[int, ...]:
        """Along the batch, the channels, the rows and the columns."""
        return (*[1] * (sums.ndim - tensor.ndim), *tensor.shape[:-2], 1, 1)[:4]

    (batch, outputs, height, width), (_, inputs, *window) = blocks(sums), blocks(sums.op.input_tensors[1])
    whole, knobs = Tile(batch, height, width, inputs, outputs), _DENSE_KNOBS if sums.ndim == 4 else Tile._fields
    strides, dilation, groups = sums.op.attrs[products.TAG]
    return Tiling(
        get_env(), whole, (window[0], window[1]), strides, dilation, groups, tuple(map(blocks, operands)), knobs
    )


def _tile_result(stage: te.Stage, tile: Tile) -> Any:
    """Gives the innermost loop over tiles. Virtual threads go outermost, so each runs through all of its tiles."""
    *axes, batch_lane, output_lane = stage.op.axis
    sizes = tile.tile_b, tile.tile_co, tile.tile_h, tile.tile_w
    outer, inner = map(list, zip(*map(stage.split, axes, sizes), strict=True))
    threads = []
    for position, count in ((1, tile.oc_nthread), (2, tile.h_nthread)):
        if count > 1:
            outer[position], thread = stage.split(outer[position], count)
            stage.bind(thread, te.thread_axis("cthread"))
            threads.append(thread)
    stage.reorder(*threads, *outer, *inner, batch_lane, output_lane)
    stage.pragma(inner[0], get_env().dma_copy)
    return outer[-1]


def _place(stage: te.Stage, scope: str, parent: te.Stage, loop: Any, pragma: str) -> None:
    stage.set_scope(scope)
    stage.compute_at(parent, loop)
    stage.pragma(stage.op.axis[0], pragma)


def _register(name: str, compute: Callable[..., Any]) -> Any:
    """A task is the product with a shift, a clip and a cast after it, since sums cannot be stored as they are."""
    schedule = autotvm.register_topi_schedule(name, _schedule)

    def template(*args: Any) -> tuple[te.Schedule, list[Any]]:
        result = topi.cast(topi.clip(topi.right_shift(compute(*args), 8), 0, 127), get_env().out_dtype)
        return schedule([result]), [*(arg for arg in args if isinstance(arg, te.Tensor)), result]

    autotvm.template(name, template)
    return schedule


schedule_conv2d_packed = _register("conv2d_packed.vta", products.conv2d_packed)
schedule_group_conv2d_packed = _register("group_conv2d_packed.vta", products.group_conv2d_packed)
schedule_conv2d_transpose_packed = _register("conv2d_transpose_packed.vta", products.conv2d_transpose_packed)
schedule_dense_packed = _register("dense_packed.vta", products.dense_packed)
