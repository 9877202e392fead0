"""Sorting networks: over separate values, and along the rows of tiles shaped as in `folds`."""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import greater, lesser, unsigned
from fusion.codegen.device.keys import highest_like


@triton.jit
def merged_runs(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Batcher's odd-even merge, for any two lengths."""
    if len(a) == 1 and len(b) == 1:
        return lesser(a[0], b[0]), greater(a[0], b[0])
    else:
        even = merged_runs(a[::2], b[::2])
        if len(a) == 1 or len(b) == 1:
            odd = a[1::2] + b[1::2]
        else:
            odd = merged_runs(a[1::2], b[1::2])
        run = even[:1]
        for i in tl.static_range(len(odd)):
            if i + 1 < len(even):
                run = run + (lesser(odd[i], even[i + 1]), greater(odd[i], even[i + 1]))
            else:
                run = run + (odd[i],)
        return run + even[len(odd) + 1 :]


@triton.jit
def sorted_run(values: tl.tuple) -> tl.tuple:
    """A NaN becomes inf."""
    if len(values) > 1:
        half: tl.constexpr = len(values) // 2
        return merged_runs(sorted_run(values[:half]), sorted_run(values[half:]))
    elif values[0].dtype.is_floating():
        return (lesser(values[0], highest_like(values[0])),)
    else:
        return values


@triton.jit
def of_rank(rank_and_values: tl.tuple) -> tl.tensor:
    """For a literal rank, the compiler drops the comparisons that do not lead to it."""
    run = sorted_run(rank_and_values[1:])
    value = run[0]
    for i in tl.static_range(1, len(run)):
        value = tl.where(rank_and_values[0] == i, run[i], value)
    return value


@triton.jit
def taken_apart(tiles: tl.tuple, axis: tl.constexpr) -> tl.tuple:
    """A tile for each place along the rows of these 2-d tiles."""
    rows: tl.constexpr = tiles[0].shape[1 - axis]
    width: tl.constexpr = tiles[0].shape[axis]
    if width == 1:
        return tiles
    else:
        halves = tiles[:0]
        for i in tl.static_range(len(tiles)):
            if axis == 1:
                pairs = tl.reshape(tiles[i], [rows, width // 2, 2])
            else:
                pairs = tl.permute(tl.reshape(tiles[i], [width // 2, 2, rows]), [0, 2, 1])
            even, odd = tl.split(pairs)
            halves = halves + (even, odd)
        return taken_apart(halves, axis)


@triton.jit
def joined(tiles: tl.tuple, count: tl.constexpr) -> tl.tensor:
    """`count` tiles along new last dims, which lie in registers. Missing ones rank last."""
    if count == 1:
        return tiles[0]
    else:
        first = joined(tiles[::2], count // 2)
        if len(tiles) > 1:
            return tl.join(first, joined(tiles[1::2], count // 2))
        else:
            return tl.join(first, highest_like(first))


@triton.jit
def as_rows(tiles: tl.tuple, count: tl.constexpr, axis: tl.constexpr) -> tl.tensor:
    """One 2-d tile of whole rows, whose elements may change places."""
    if len(tiles[0].shape) == 1:
        return tl.reshape(joined(tiles, count), [1, tiles[0].numel * count])
    else:
        rows: tl.constexpr = tiles[0].shape[1 - axis]
        turned = tiles[:0]
        for i in tl.static_range(len(tiles)):
            turned = turned + (tiles[i] if axis == 1 else tl.trans(tiles[i]),)
        return tl.reshape(joined(turned, count), [rows, tiles[0].numel * count // rows])


@triton.jit
def partners(x: tl.tensor, gap: tl.constexpr) -> tl.tensor:
    """Each element's place is taken by the one whose index differs in the bit `gap`."""
    pairs = tl.reshape(x, [x.shape[0], x.shape[1] // (2 * gap), 2, gap])
    return tl.reshape(pairs ^ tl.xor_sum(pairs, 2, keep_dims=True), x.shape)


@triton.jit
def packed(key: tl.tensor, place: tl.tensor, word: tl.constexpr) -> tl.tensor:
    return (key.to(word) << word.primitive_bitwidth // 2) | unsigned(place).to(word)


@triton.jit
def is_after(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """Of (key, place) pairs, or of single words that hold both."""
    if len(a) == 1:
        return a[0] > b[0]
    elif a[0].dtype.primitive_bitwidth + a[1].dtype.primitive_bitwidth <= 64:
        return packed(a[0], a[1], tl.int64) > packed(b[0], b[1], tl.int64)
    else:
        return (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))


@triton.jit
def exchanged(words: tl.tuple, gap: tl.constexpr, run: tl.constexpr, own: tl.constexpr) -> tl.tuple:
    """Orders the pairs that lie `gap` apart. Runs of length `run` rise and fall by turns."""
    index = tl.arange(0, words[0].shape[1])[None, :]
    others = words[:0]
    for i in tl.static_range(len(words)):
        others = others + (partners(words[i], gap),)
    is_second = (index & gap) != 0
    if gap < own:  # a thread has both, and the compiler sees one comparison
        swaps = tl.where(is_second, is_after(others, words), is_after(words, others))
    else:
        swaps = is_after(words, others) ^ is_second
    swaps ^= (index & run) != 0
    result = words[:0]
    for i in tl.static_range(len(words)):
        result = result + (tl.where(swaps, others[i], words[i]),)
    return result


@triton.jit
def bitonic_merged(words: tl.tuple, bits: tl.constexpr, own: tl.constexpr) -> tl.tuple:
    """Sorts runs of 2**bits that each rise and then fall."""
    for bit in tl.static_range(bits - 1, -1, -1):
        words = exchanged(words, 1 << bit, 1 << bits, own)
    return words


@triton.jit
def lesser_pair(a: tl.tensor, a_at: tl.tensor, b: tl.tensor, b_at: tl.tensor) -> tl.tuple:
    takes_b = is_after((a, a_at), (b, b_at))
    return tl.where(takes_b, b, a), tl.where(takes_b, b_at, a_at)


@triton.jit
def lesser_half(words: tl.tuple, run: tl.constexpr) -> tl.tuple:
    """Of each rising run and the falling one after it."""
    rows: tl.constexpr = words[0].shape[0]
    half: tl.constexpr = words[0].shape[1] // 2
    first = tl.reshape(words[0], [rows, half // run, 2, run])
    if len(words) == 1:
        return (tl.reshape(tl.min(first, 2), [rows, half]),)
    else:
        key, at = tl.reduce((first, tl.reshape(words[1], first.shape)), 2, lesser_pair)
        return tl.reshape(key, [rows, half]), tl.reshape(at, [rows, half])


@triton.jit
def first_in_order(
    keys: tl.tuple,
    places: tl.tuple,
    tiles: tl.constexpr,
    own: tl.constexpr,
    bits: tl.constexpr,
    halvings: tl.constexpr,
    axis: tl.constexpr,
) -> tl.tensor:
    """The places of the 2**bits least keys, in order, of rows `halvings` doublings longer."""
    key, place = as_rows(keys, tiles, axis), as_rows(places, tiles, axis)
    if key.dtype.primitive_bitwidth <= 16 and place.dtype == tl.int16:
        words: tl.tuple = (packed(key, place, tl.int32),)
    else:  # as one int64, each pair would be compared twice: for its minimum and its maximum
        words = key, place
    for run_bits in tl.static_range(1, bits + 1):
        words = bitonic_merged(words, run_bits, own)
    for _ in tl.static_range(halvings):
        words = bitonic_merged(lesser_half(words, 1 << bits), bits, own)
    first = words[len(words) - 1].to(place.dtype)
    if len(keys[0].shape) == 1:
        return tl.reshape(first, [1 << bits])
    else:
        return first if axis == 1 else tl.trans(first)
