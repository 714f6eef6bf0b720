"""The hardware description: the shape of the matrix unit, and the widths and sizes of the memories."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from baton import BatonError, te
from baton.relay.backend import Target
from baton.vta.designs import design_of

_DEFAULT = {
    "TARGET": "sim",
    "HW_VER": "0.0.2",
    "LOG_INP_WIDTH": 3,
    "LOG_WGT_WIDTH": 3,
    "LOG_ACC_WIDTH": 5,
    "LOG_BATCH": 0,
    "LOG_BLOCK": 4,
    "LOG_UOP_BUFF_SIZE": 15,
    "LOG_INP_BUFF_SIZE": 15,
    "LOG_WGT_BUFF_SIZE": 18,
    "LOG_ACC_BUFF_SIZE": 17,
}
_ALLOWED = {"LOG_INP_WIDTH": range(3, 5), "LOG_WGT_WIDTH": range(3, 5), "LOG_ACC_WIDTH": range(5, 6)}

GEMM, RESET, SKIP = "vta.gemm", "vta.reset", "vta.skip"  # The calls that `Environment.gemm` leaves in a kernel.
SHIFT = "vta.shift"  # A call that is x >> count, for counts that are known to be among those of the design.


class Environment:
    """`cfg` holds the keys of a vta_config.json, or is the path of one. Inside `with`, `get_env` gives this one.

    Widths are in bits and sizes in bytes. An element is what one address of a memory holds: a whole block.
    """

    inp_scope = "local.inp_buffer"
    wgt_scope = "local.wgt_buffer"
    acc_scope = "local.acc_buffer"
    target_host = "llvm"  # Whichever board the description names, its simulator runs on this machine.

    def __init__(self, cfg: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        self._config = config = _checked(cfg if isinstance(cfg, Mapping) else _read(cfg))
        vars(self).update(config)
        self.TARGET: str = config["TARGET"]
        self.design = design_of(self.TARGET)
        self.INP_WIDTH, self.WGT_WIDTH, self.ACC_WIDTH, self.OUT_WIDTH = self._powers("WIDTH")
        self.INP_BUFF_SIZE, self.WGT_BUFF_SIZE, self.ACC_BUFF_SIZE, self.OUT_BUFF_SIZE = self._powers("BUFF_SIZE")
        self.UOP_BUFF_SIZE: int = 1 << config["LOG_UOP_BUFF_SIZE"]
        self.BATCH: int = 1 << config["LOG_BATCH"]
        self.BLOCK_IN: int = 1 << config["LOG_BLOCK_IN"]
        self.BLOCK_OUT: int = 1 << config["LOG_BLOCK_OUT"]

        self.INP_ELEM_BITS = self.BATCH * self.BLOCK_IN * self.INP_WIDTH
        self.WGT_ELEM_BITS = self.BLOCK_OUT * self.BLOCK_IN * self.WGT_WIDTH
        self.ACC_ELEM_BITS = self.BATCH * self.BLOCK_OUT * self.ACC_WIDTH
        self.OUT_ELEM_BITS = self.BATCH * self.BLOCK_OUT * self.OUT_WIDTH
        self.INP_ELEM_BYTES, self.WGT_ELEM_BYTES = self.INP_ELEM_BITS // 8, self.WGT_ELEM_BITS // 8
        self.ACC_ELEM_BYTES, self.OUT_ELEM_BYTES = self.ACC_ELEM_BITS // 8, self.OUT_ELEM_BITS // 8
        self.UOP_BUFF_DEPTH = self.UOP_BUFF_SIZE // 4
        self.INP_BUFF_DEPTH = self.INP_BUFF_SIZE // self.INP_ELEM_BYTES
        self.WGT_BUFF_DEPTH = self.WGT_BUFF_SIZE // self.WGT_ELEM_BYTES
        self.ACC_BUFF_DEPTH = self.ACC_BUFF_SIZE // self.ACC_ELEM_BYTES
        if min(self.UOP_BUFF_DEPTH, self.INP_BUFF_DEPTH, self.WGT_BUFF_DEPTH, self.ACC_BUFF_DEPTH) < 2:
            raise BatonError("each buffer of VTA must hold two blocks or more; raise its LOG_..._BUFF_SIZE")

        self.inp_dtype, self.wgt_dtype, self.acc_dtype, self.out_dtype = (f"int{n}" for n in self._powers("WIDTH"))
        sizes = "_".join(str(config[f"LOG_{name}_BUFF_SIZE"]) for name in ("UOP", "INP", "WGT", "ACC"))
        self.BITSTREAM = f"{self.BATCH}x{self.BLOCK_IN}_i{self.INP_WIDTH}w{self.WGT_WIDTH}a{self.ACC_WIDTH}_{sizes}"
        self.MODEL = f"{self.TARGET}_{self.BITSTREAM}"
        self.mock_mode = False

    def _powers(self, suffix: str) -> list[int]:
        return [1 << self._config[f"LOG_{name}_{suffix}"] for name in ("INP", "WGT", "ACC", "OUT")]

    @property
    def cfg_dict(self) -> dict[str, Any]:
        """A copy, to edit and make another environment from."""
        return dict(self._config)

    @cached_property
    def mock(self) -> Environment:
        """Its pragmas and intrinsic leave their stage out of the kernel, so that the others can be counted alone."""
        twin = copy.copy(self)
        twin.mock_mode = True
        return twin

    @property
    def dma_copy(self) -> str:
        """The pragma of a stage that moves blocks between DRAM and a buffer."""
        return "skip_dma_copy" if self.mock_mode else "dma_copy"

    @property
    def alu(self) -> str:
        """The pragma of a stage that works on the accumulators, element by element."""
        return "skip_alu" if self.mock_mode else "alu"

    @property
    def gemm(self) -> Any:
        """The intrinsic that adds the product of a block of inputs and a block of weights to one of accumulators."""
        data = te.placeholder((self.BATCH, self.BLOCK_IN), self.inp_dtype, "inp")
        weight = te.placeholder((self.BLOCK_OUT, self.BLOCK_IN), self.wgt_dtype, "wgt")
        k, wide = te.reduce_axis((0, self.BLOCK_IN), "k"), self.acc_dtype
        sums: Any = te.compute(
            (self.BATCH, self.BLOCK_OUT),
            lambda i, j: te.sum(data[i, k].astype(wide) * weight[j, k].astype(wide), axis=[k]),
            "acc",
        )

        def calls(ins: Any, outs: Any) -> tuple[Any, ...]:
            reset, update = (SKIP, SKIP) if self.mock_mode else (RESET, GEMM)
            return None, te.tir.call_extern(wide, reset, *outs), te.tir.call_extern(wide, update, *outs, *ins)

        binds = {
            block: te.tir.decl_buffer(block.shape, block.dtype, block.name, scope=scope, offset_factor=1)
            for block, scope in ((data, self.inp_scope), (weight, self.wgt_scope), (sums, self.acc_scope))
        }
        return te.decl_tensor_intrin(sums.op, calls, "GEMM", binds)

    @property
    def dev(self) -> DevContext:
        return DevContext(self)

    @property
    def target(self) -> Target:
        return Target({"kind": "ext_dev", "device": "vta", "keys": ["vta", "cpu"], "model": self.MODEL})

    @property
    def target_vta_cpu(self) -> Target:
        """The processor beside the accelerator."""
        return Target({"kind": "llvm", "device": "arm_cpu", "model": self.TARGET})

    def __enter__(self) -> Environment:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"<VTA {self.MODEL}>"


class DevContext:
    """The codes of the memories and of the ALU's operations, and the intrinsic."""

    MEM_ID_UOP, MEM_ID_WGT, MEM_ID_INP, MEM_ID_ACC, MEM_ID_OUT, MEM_ID_ACC_8BIT = range(6)
    ALU_OPCODE_MIN, ALU_OPCODE_MAX, ALU_OPCODE_ADD, ALU_OPCODE_SHR, ALU_OPCODE_MUL = range(5)

    def __init__(self, env: Environment) -> None:
        self.gemm = env.gemm


_entered: ContextVar[tuple[Environment, ...]] = ContextVar("environments", default=())


def get_env() -> Environment:
    """The innermost that was entered; or else that of $VTA_HW_PATH/config/vta_config.json; or else the default."""
    return _entered.get()[-1] if _entered.get() else _installed(os.environ.get("VTA_HW_PATH", ""))


@cache
def _installed(folder: str) -> Environment:
    return Environment(Path(folder, "config", "vta_config.json") if folder else _DEFAULT)


def _read(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    try:
        config = json.loads(Path(path).read_bytes())
    except (OSError, TypeError, ValueError) as error:
        raise BatonError(f"cannot read the hardware description {path}: {error}") from error
    if not isinstance(config, dict):
        raise BatonError(f"the hardware description {path} must be a JSON object")
    return config


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that follow from the others."""
    config = {"HW_VER": _DEFAULT["HW_VER"], **given}
    for key, default in _DEFAULT.items():
        if key not in config:
            raise BatonError(f"the hardware description has no {key}")
        value, allowed = config[key], _ALLOWED.get(key, range(25))
        if isinstance(default, str) and not isinstance(value, str):
            raise BatonError(f"{key} must be a string, not {value!r}")
        if isinstance(default, int) and not (type(value) is int and value in allowed):
            raise BatonError(f"{key} must be a whole number from {allowed[0]} to {allowed[-1]}, not {value!r}")
    known: dict[str, Any] = {key: config[key] for key in _DEFAULT}
    return known | {
        "LOG_BLOCK_IN": known["LOG_BLOCK"],
        "LOG_BLOCK_OUT": known["LOG_BLOCK"],
        "LOG_OUT_WIDTH": known["LOG_INP_WIDTH"],
        "LOG_OUT_BUFF_SIZE": max(known["LOG_ACC_BUFF_SIZE"] + known["LOG_INP_WIDTH"] - known["LOG_ACC_WIDTH"], 0),
    }
