"""The built-in networks by name, with random weights, and a cache of them."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from baton.base import files
from baton.base.errors import BatonError, FormatError
from baton.base.files import PathLike
from baton.ir import IRModule
from baton.meta_schedule.relay_integration import ExtractedTask, extract_tasks
from baton.meta_schedule.stored import load_json, save_json
from baton.relay import testing, transform
from baton.relay.param_dict import load_param_dict, save_param_dict
from baton.runtime.ndarray import NDArray

__all__ = ["extract_from_relay", "get_network"]

_FORMAT, _VERSION = "baton.network", 1

# Each takes `batch_size` and `image_shape`.
_CLASSIFIERS: dict[str, Callable[..., Any]] = {
    **{f"resnet_{n}": partial(testing.resnet.get_workload, num_layers=n) for n in (18, 34, 50, 101, 152)},
    **{f"resnet3d_{n}": partial(testing.resnet_3d.get_workload, num_layers=n) for n in (18, 34, 50)},
    **{f"vgg_{n}": partial(testing.vgg.get_workload, num_layers=n) for n in (11, 13, 16, 19)},
    **{f"densenet_{n}": partial(testing.densenet.get_workload, densenet_size=n) for n in (121, 161, 169, 201)},
    "inception_v3": testing.inception_v3.get_workload,
    "mobilenet": testing.mobilenet.get_workload,
    "squeezenet": testing.squeezenet.get_workload,
}


def get_network(
    name: str, input_shape: Sequence[int], *, layout: str | None = None, cache_dir: PathLike | None = None
) -> tuple[IRModule, dict[str, NDArray], tuple[str, list[int], str]]:
    """The module, its weights, and the name, shape and element type of its input.

    `input_shape` has the channels first; for "dcgan" it is that of the result. With `layout` "NHWC" the convolutions
    are converted to that. A network that is in `cache_dir` is read from there, and one that is not is put there.
    """
    if name not in (names := [*_CLASSIFIERS, "dcgan"]):
        raise BatonError(f"there is no built-in network {name!r}; choose from {', '.join(names)}")
    if layout not in (None, "NCHW", "NHWC"):
        raise BatonError(f"layout is 'NCHW' or 'NHWC', not {layout!r}")
    if len(shape := list(map(int, input_shape))) != (rank := 5 if "3d" in name else 4):
        raise BatonError(f"{name} takes an input of {rank} axes, not {shape}")
    filename = f"relay-{name}-{f'{layout}-' if layout else ''}{','.join(map(str, shape))}.json"
    if (cached := _load_cache(cache_dir, filename)) is None:
        _save_cache(cache_dir, filename, cached := _get_network((name, shape, layout)))
    module, weights, inputs = cached
    return module, load_param_dict(weights), inputs


def _get_network(request: Sequence[Any]) -> list[Any]:
    """`request` is a name, a shape and perhaps a layout. Data-set scripts map this over a pool of processes."""
    name, shape, layout, *_ = *request, None
    if name == "dcgan":
        module, params = testing.dcgan.get_workload(shape[0], shape[1:], layout=layout or "NHWC")
    else:
        module, params = _CLASSIFIERS[name](batch_size=shape[0], image_shape=tuple(shape[1:]))
        if layout == "NHWC":
            wanted = {"nn.conv2d": ["NHWC", "default"], "nn.conv3d": ["NDHWC", "default"]}
            module = transform.InferType()(transform.ConvertLayout(wanted)(module))
    [data] = [param for param in module["main"].params if param.name_hint not in params]
    inputs = data.name_hint, list(data.tensor_type.concrete_shape), data.tensor_type.dtype
    return [module, save_param_dict(params), inputs]


def _load_cache(cache_dir: PathLike | None, filename: str) -> list[Any] | None:
    """The module, the bytes of its weights, and its input. Data-set scripts call this by name."""
    if cache_dir is None or not (path := Path(cache_dir, filename).expanduser()).exists():
        return None
    stored = files.read_json(path, _FORMAT, _VERSION, "a network")
    try:
        return [load_json(stored["module"]), bytearray(base64.b64decode(stored["params"])), tuple(stored["inputs"])]
    except (LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is damaged; delete it, and it is made again") from error


def _save_cache(cache_dir: PathLike | None, filename: str, objects: Sequence[Any]) -> None:
    if cache_dir is None:
        return
    module, weights, inputs = objects
    stored = {"module": save_json(module), "params": base64.b64encode(weights).decode(), "inputs": inputs}
    with files.writing(files.make_folder(Path(cache_dir).expanduser()) / filename) as file:
        file.write(json.dumps({"format": _FORMAT, "version": _VERSION, **stored}).encode())


def extract_from_relay(
    mod: IRModule,
    target: Any,
    params: Mapping[str, Any] | None,
    name: str,
    input_shape: Sequence[int],
    *,
    cache_dir: PathLike | None = None,
) -> list[ExtractedTask]:
    """`extract_tasks`. It takes seconds, so the tasks are not cached."""
    return extract_tasks(mod, target, params)
