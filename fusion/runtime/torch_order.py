"""Order statistics in torch ops, with our rules for ties and NaN. Rows lie along the last dim."""

import torch
from torch import Tensor

from frontend.dtypes import SIGNED_OF_SIZE
from frontend.ir import Interpolation

LONGEST_SORT = 2**31 - 1  # that torch takes on a GPU


def argsort(tensor: Tensor, dim: int, descending: bool = False) -> Tensor:
    """Stable, with NaN above all."""
    if tensor.is_floating_point():  # on a GPU, torch ranks a NaN by its sign
        tensor = tensor.masked_fill(tensor.isnan(), torch.nan)
    if tensor.dtype == torch.bool:
        tensor = tensor.to(torch.uint8)
    return tensor.sort(dim=dim, descending=descending, stable=True).indices


def sort_keys(keys: Tensor, dim: int) -> Tensor:
    """The stable order of int keys."""
    length = keys.shape[dim]
    if length <= LONGEST_SORT:
        return torch.sort(keys, dim=dim, stable=True).indices
    # Sort both halves. An element then goes behind the lesser ones of the other half.
    halves = keys.movedim(dim, -1).tensor_split([length // 2], -1)
    orders = [sort_keys(half, -1) for half in halves]
    positions = torch.empty_like(keys, dtype=torch.int64)
    runs = [take(half, order, -1).contiguous() for half, order in zip(halves, orders, strict=True)]
    for later, order in enumerate(orders):
        places = torch.searchsorted(runs[1 - later], runs[later], right=bool(later))
        places += torch.arange(order.shape[-1], device=keys.device)
        positions.movedim(dim, -1).scatter_(-1, places, order.add_(later * (length // 2)))
    return positions


def take(tensor: Tensor, positions: Tensor, dim: int) -> Tensor:
    """As ints, which keep the bits of a NaN."""
    return as_bits(tensor).gather(dim, positions).view(tensor.dtype)


def as_bits(tensor: Tensor) -> Tensor:
    """Torch moves these in all its ops, as it does not a Float8."""
    plain = tensor.resolve_neg().resolve_conj()
    return plain.view(SIGNED_OF_SIZE.get(tensor.itemsize, tensor.dtype))


def first_equal(rows: Tensor, value: Tensor) -> Tensor:
    found = (rows == value) | (rows.isnan() & value.isnan())
    return found.to(torch.uint8).argmax(-1, keepdim=True)


def kth(rows: Tensor, rank: int | Tensor) -> Tensor:
    ranks = torch.as_tensor(rank, device=rows.device).expand(*rows.shape[:-1], 1)
    value = take(rows, argsort(rows, -1).gather(-1, ranks), -1)
    return take(rows, first_equal(rows, value), -1)


def median(rows: Tensor, skips_nan: bool) -> Tensor:
    length, nans = rows.shape[-1], rows.isnan().sum(-1, keepdim=True)
    if skips_nan:
        return kth(rows, (length - nans - 1).clamp(min=0) // 2)
    return kth(rows, torch.where(nans > 0, length - 1, (length - 1) // 2))


def quantile(rows: Tensor, fractions: Tensor, how: Interpolation, dtype: torch.dtype) -> Tensor:
    ordered = take(rows, argsort(rows, -1), -1).to(dtype)
    place = fractions.reshape(-1) * (rows.shape[-1] - 1)
    whole = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}.get(how)
    place = whole(place) if whole else place
    low, high = ordered[..., place.floor().long()], ordered[..., place.ceil().long()]
    weight = torch.full_like(place, 0.5) if how == "midpoint" else place.frac()
    value = torch.where(low == high, low, torch.lerp(low, high, weight.to(dtype)))
    return value.masked_fill(ordered[..., -1:].isnan(), torch.nan) + 0.0
