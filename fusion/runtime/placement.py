"""Which device and which back end serve a call."""

from collections.abc import Mapping

import torch

from frontend.arguments import as_flag
from frontend.errors import FusionError

DeviceLike = int | str | torch.device | None
BACKENDS = {"triton": ("cuda",), "interpreter": ("cpu",), "torch": ("cuda", "cpu")}


def check_options(device: object, backend: object, tune: object) -> None:
    as_flag("execute", "tune", tune)
    if backend not in (None, *BACKENDS):
        raise ValueError(
            f"execute: backend (or FUSION_BACKEND) must be one of {', '.join(BACKENDS)}; "
            f"got {backend!r}"
        )
    if not isinstance(device, DeviceLike):
        raise TypeError(f"execute: device must be an int, a str or a torch.device; got {device!r}")


def common_device(devices: Mapping[str, torch.device]) -> torch.device | None:
    """The one device of these named tensors, if there are any."""
    first = next(iter(devices), None)
    for name, device in devices.items():
        if first and device != devices[first]:
            raise FusionError(
                f"execute: tensors must share one device; {first} is on {devices[first]} and "
                f"{name} on {device}. Only a 0-d input declared is_cpu may stay on the CPU"
            )
    return devices[first] if first else None


def place(
    of_tensors: torch.device | None, requested: DeviceLike, backend: str | None
) -> tuple[torch.device, str]:
    wanted = _as_device(requested)
    device = of_tensors or wanted
    if device is None:
        use_gpu = torch.cuda.is_available() and backend != "interpreter"
        device = torch.device("cuda" if use_gpu else "cpu")
    if wanted and (wanted.type != device.type or wanted.index not in (None, device.index)):
        raise FusionError(f"execute: device is {wanted}, but the tensors are on {device}")
    backend = backend or ("triton" if device.type == "cuda" else "torch")
    if device.type not in BACKENDS[backend]:
        others = [f'backend="{name}"' for name, types in BACKENDS.items() if device.type in types]
        raise FusionError(
            f'execute: backend "{backend}" takes tensors on {" or ".join(BACKENDS[backend])}; '
            f"got {device}" + (f". Move them, or pass {' or '.join(others)}" if others else "")
        )
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return device, backend


def _as_device(requested: DeviceLike) -> torch.device | None:
    if requested is None:
        return None
    try:
        device = torch.device(f"cuda:{requested}" if isinstance(requested, int) else requested)
    except RuntimeError:
        raise FusionError(
            f'execute: device must name one, like 0, "cuda:0" or "cpu"; got {requested!r}'
        ) from None
    if device.type == "cpu" or (device.type == "cuda" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise FusionError(f"execute: device is {device}, but there are {count} CUDA devices")
    return device
