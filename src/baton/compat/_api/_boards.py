"""The targets of boards and phones, by the names that TVM knows them by."""

from collections.abc import Mapping, Sequence

from baton.base.errors import ArgumentError
from baton.te.targets import Target

Flags = str | Sequence[str] | None


def _by_name(table: Mapping[str, str]) -> dict[str, str]:
    return {name: flags for flags, names in table.items() for name in names.split()}


_MICROCONTROLLERS = _by_name(
    {
        "cortex-m0": "rp2040",
        "cortex-m3": "sam3x8e",
        "cortex-m4": "atsamd51 cxd5602gg stm32l4r5zi",
        "cortex-m4+nodsp": "nrf52840",
        "cortex-m7": "imxrt10xx stm32f746xx stm32h7xx",
        "cortex-m33": "mps2_an521 nrf5340dk stm32u5xx",
        "cortex-m55": "mps3_an547",
        "cortex-r5": "zynq_mp_r5",
    }
)
_STM32 = _by_name(
    {
        "cortex-m0": "stm32F0xx",
        "cortex-m0+": "stm32G0xx stm32L0xx",
        "cortex-m3": "stm32F1xx stm32F2xx stm32L1xx",
        "cortex-m4": "stm32F3xx stm32F4xx stm32G4xx stm32L4xx",
        "cortex-m7": "stm32F7xx stm32H7xx",
        "cortex-m33": "stm32L5xx stm32U5xx",
    }
)
_TRIPLES = _by_name(
    {
        "aarch64-linux-gnu": "rk3399 ultra96 rasp4b64",
        "arm64-linux-android": "mate10 mate10pro p20 p20pro pixel2",
        "armv7l-linux-gnueabihf": "rasp3b rasp4b pynq beagleai stm32mp1",
    }
)


def _target(start: str, options: Flags, **known: str | None) -> Target:
    given = [options] if isinstance(options, str) else options or []
    return Target(" ".join([start, *(f"-{name}={value}" for name, value in known.items() if value), *given]))


def micro(model: str = "unknown", options: Flags = None) -> Target:
    """A model that is not known gets portable C."""
    return _target("c", options, mcpu=_MICROCONTROLLERS.get(model), model=model)


def stm32(series: str = "unknown", options: Flags = None) -> Target:
    if series not in _STM32:
        raise ArgumentError(f"there is no STM32 series {series!r}; choose from {', '.join(sorted(_STM32))}")
    return _target("c -keys=arm_cpu,cpu -device=arm_cpu", options, mcpu=_STM32[series])


def arm_cpu(model: str = "unknown", options: Flags = None) -> Target:
    return _target("llvm -device=arm_cpu", options, model=model, mtriple=_TRIPLES.get(model))


def rasp(options: Flags = None) -> Target:
    return arm_cpu("rasp3b", options)
