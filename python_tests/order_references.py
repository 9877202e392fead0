"""Order statistics along the last dim, from JAX's stable sort of int keys; and hard data for them.

XLA flushes subnormals, so no float is compared here.
"""

import math

import jax.numpy as jnp
import numpy as np
import torch

from python_tests.helpers import BOOL, INTS

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
NAN_KEY = 2**63 - 1


def bits_of(x):
    return x.cpu().view(BITS[x.itemsize])


def keys_of(x):
    if not x.is_floating_point():
        return x.cpu().long().numpy()
    bits = bits_of(x).long().numpy()
    size = bits & torch.iinfo(BITS[x.itemsize]).max
    return np.where(x.isnan().cpu().numpy(), NAN_KEY, np.where(bits < 0, -size, size))


def argsort(x, descending=False):
    keys = keys_of(x)
    return torch.tensor(np.array(jnp.argsort(~keys if descending else keys, stable=True)))


def taken(x, indices):
    return bits_of(x).gather(-1, indices).view(x.dtype), indices


def of_rank(x, rank):
    """The first element that equals the one of each row's rank, and its index."""
    keys = torch.tensor(keys_of(x))
    ranks = torch.as_tensor(rank).expand(x.shape[:-1])[..., None]
    wanted = keys.gather(-1, argsort(x).gather(-1, ranks))
    values, indices = taken(x, (keys == wanted).byte().argmax(-1, keepdim=True))
    return values[..., 0], indices[..., 0]


def median(x):
    length = x.shape[-1]
    return of_rank(x, torch.where(x.isnan().any(-1).cpu(), length - 1, (length - 1) // 2))


def nanmedian(x):
    return of_rank(x, ((~x.isnan()).sum(-1).cpu() - 1).clamp(min=0) // 2)


def quantile(x, q, interpolation):
    """With the size of the elements that it lies between."""
    ordered, place = taken(x, argsort(x))[0].double(), q * (x.shape[-1] - 1)
    whole = {"lower": math.floor, "higher": math.ceil, "nearest": round}.get(interpolation)
    place = whole(place) if whole else place
    low, high = ordered[..., math.floor(place)], ordered[..., math.ceil(place)]
    weight = 0.5 if interpolation == "midpoint" else place % 1
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    low, high = low.to(dtype), high.to(dtype)
    value = torch.where(low == high, low, torch.lerp(low, high, weight)) + 0.0
    return value.masked_fill(x.isnan().any(-1).cpu(), math.nan), torch.maximum(abs(low), abs(high))


DISTRIBUTIONS = {
    "normal": lambda z: z,
    "sorted": lambda z: z.sort().values,
    "falling": lambda z: z.sort(descending=True).values,
    "constant": torch.ones_like,
    "two values": torch.sign,
    "relu": lambda z: (z - 0.1).relu(),
    "both zeros": lambda z: torch.where(z.abs() < 1, z * 0, z),
    "few levels": lambda z: (3 * z).round(),
    "log-normal": lambda z: (4 * z).exp(),
    "cauchy": lambda z: z / z.roll(1),
    "every exponent": lambda z: z.sign() * (40 * z.roll(1)).exp(),
    "mostly infinite": lambda z: torch.where(z.abs() > 0.1, z * math.inf, z),
    "one nan": lambda z: torch.where(z == z.max(), math.nan, z),
    "mostly nan": lambda z: torch.where(z.roll(1) > -1, math.nan, z),
    "all nan": lambda z: z * math.nan,
    "periodic": lambda z: z + 100 * (torch.arange(len(z)) % 8 == 0),
    "smooth": lambda z: z.cumsum(0),
    "subnormal": lambda z: z,
    "extremes": lambda z: z,
}


def draw_row(name, length, dtype):
    z = DISTRIBUTIONS[name](torch.randn(length, dtype=torch.float64))
    if dtype in BOOL:
        return z > 0.5
    info = torch.iinfo(dtype) if dtype in INTS else torch.finfo(dtype)
    if name == "extremes":
        ends = torch.tensor([info.min, info.max, info.max // 2, 0], dtype=dtype)
        return ends[torch.multinomial(torch.rand(4) ** 3, length, replacement=True)]
    if dtype in INTS:  # where floats would be awkward, their bits spread over the whole range
        return (9 * z).long().to(dtype) if z.abs().max() < 1000 else z.view(torch.int64).to(dtype)
    row = (z * info.tiny * info.eps * 5 if name == "subnormal" else z).to(dtype)
    highest = torch.iinfo(BITS[row.itemsize]).max
    nans = torch.tensor([-1, -3, highest, highest - 2], dtype=BITS[row.itemsize])
    nans = nans[torch.randint(4, (length,))]
    return torch.where(row.isnan(), nans, bits_of(row)).view(dtype)


def hard_rows(length, dtype, names=DISTRIBUTIONS):
    """One row of each distribution."""
    return torch.stack([draw_row(name, length, dtype) for name in names])
