"""Takes a run's seed and offset from torch's generators."""

import threading

import torch

_LOCK = threading.Lock()  # two threads must not take the same offset


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    if not torch._C._cuda_getCurrentRawStream(device.index):
        return False  # the default stream cannot be, and switching costs half a launch
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def draw(device: torch.device, count: int, is_captured: bool) -> list[int | torch.Tensor]:
    """For `count` random ops. A captured seed is drawn on the device, anew at each replay."""
    if is_captured or device.type != "cuda":
        seed = torch.empty((), dtype=torch.int64, device=device).random_()
        return [seed if is_captured else int(seed), 0]
    generator = torch.cuda.default_generators[device.index]
    with _LOCK:
        offset = generator.get_offset()
        generator.set_offset(offset + 4 * count)
    return [(generator.initial_seed() + 2**63) % 2**64 - 2**63, offset // 4]
