"""The hardware description, and the encodings against the fields of the published specification."""

import ctypes
import json
from dataclasses import fields

import numpy as np
import pytest
from vta_support import DEFAULT, SMALL, hardware

from baton import BatonError, vta
from baton.vta.instructions import Alu, Encoding, Finish, Gemm, Load, Memory, Operation, Store

TOKENS = {"pop_prev_dep": (3, 1), "pop_next_dep": (4, 1), "push_prev_dep": (5, 1), "push_next_dep": (6, 1)}
TRANSFER = {"memory_type": (7, 3), "sram_base": (10, 16), "dram_base": (26, 32), "y_size": (64, 16), "x_size": (80, 16)}
TRANSFER |= {"x_stride": (96, 16), "y_pad_0": (112, 4), "y_pad_1": (116, 4), "x_pad_0": (120, 4), "x_pad_1": (124, 4)}
LOOPS = {"reset_reg": (7, 1), "uop_bgn": (8, 13), "uop_end": (21, 14), "iter_out": (35, 14), "iter_in": (49, 14)}
LOOPS |= {"dst_factor_out": (64, 11), "dst_factor_in": (75, 11), "src_factor_out": (86, 11), "src_factor_in": (97, 11)}
LAYOUTS = [
    (Load, 0, TRANSFER),
    (Store, 1, TRANSFER),
    (Gemm, 2, LOOPS | {"wgt_factor_out": (108, 10), "wgt_factor_in": (118, 10)}),
    (Finish, 3, {}),
    (Alu, 4, LOOPS | {"alu_opcode": (108, 3), "use_imm": (111, 1), "imm": (112, 16)}),
]


@pytest.mark.parametrize(("kind", "opcode", "layout"), LAYOUTS)
def test_each_field_has_its_bits(kind, opcode, layout):
    encoding, blank = Encoding(DEFAULT), dict.fromkeys(TOKENS | layout, 0)
    assert blank.keys() == {field.name for field in fields(kind)}
    for name, (start, bits) in (TOKENS | layout).items():
        full = kind(**blank | {name: -1 if name == "imm" else 2**bits - 1})
        assert encoding.encode([full]) == (opcode | 2**bits - 1 << start).to_bytes(16, "little")
        assert encoding.decode(encoding.encode([full])) == [full]
        with pytest.raises(BatonError, match=f"{name} of {kind.__name__} has {bits} bits"):
            encoding.encode([kind(**blank | {name: 2**bits})])


def test_other_buffers_give_the_layout_that_c_bit_fields_have():
    widths = [3, 1, 1, 1, 1, 1, 10, 11, 14, 14, 10, 10, 10, 10, 9, 9]
    names = ["opcode", *(field.name for field in fields(Gemm))]

    class Bits(ctypes.LittleEndianStructure):
        _fields_ = [(name, ctypes.c_uint64, bits) for name, bits in zip(names, widths, strict=True)]

    rng = np.random.default_rng(0)
    for _ in range(10):
        values = {name: int(rng.integers(2**bits)) for name, bits in zip(names[1:], widths[1:], strict=True)}
        assert Encoding(SMALL).encode([Gemm(**values)]) == bytes(Bits(opcode=2, **values))


def test_codes_and_micro_ops():
    assert [each.name for each in sorted(Memory)] == ["UOP", "WGT", "INP", "ACC", "OUT", "ACC_8BIT"]
    assert [each.name for each in sorted(Operation)] == ["MIN", "MAX", "ADD", "SHR", "MUL"]
    words = Encoding(DEFAULT).encode_uops([(2047, 0, 0), (0, 2047, 0), (0, 0, 1023), (1, 2, 3)])
    assert words.tolist() == [0x7FF, 0x7FF << 11, 0x3FF << 22, 1 | 2 << 11 | 3 << 22]
    assert Encoding(DEFAULT).decode_uops(words)[-1].tolist() == [1, 2, 3]
    with pytest.raises(BatonError, match="must be below"):
        Encoding(DEFAULT).encode_uops([(0, 0, 1024)])
    with pytest.raises(BatonError, match="too many blocks"):
        Encoding(hardware(LOG_BLOCK=3))


def test_the_description_comes_from_a_file(tmp_path, monkeypatch):
    assert (DEFAULT.BATCH, DEFAULT.BLOCK_IN, DEFAULT.MODEL) == (1, 16, "sim_1x16_i8w8a32_15_15_18_17")
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "vta_config.json").write_text(json.dumps(SMALL.cfg_dict), "utf-8-sig")
    monkeypatch.setenv("VTA_HW_PATH", str(tmp_path))
    with DEFAULT:
        assert vta.get_env() is DEFAULT
    assert (vta.get_env().BATCH, vta.get_env().ACC_ELEM_BYTES, vta.get_env().target.device_name) == (2, 64, "vta")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vta.Environment({"TARGET": "sim"}), "has no LOG_INP_WIDTH"),
        (lambda: vta.Environment("absent.json"), "cannot read the hardware description"),
        (lambda: hardware(LOG_BLOCK="4"), "LOG_BLOCK must be a whole number"),
        (lambda: hardware(LOG_WGT_WIDTH=1), "from 3 to 4"),
        (lambda: hardware(LOG_WGT_BUFF_SIZE=7), "two blocks or more"),
    ],
)
def test_a_bad_description_is_named(make, message):
    with pytest.raises(BatonError, match=message):
        make()
