"""What the tiles of a kernel depend on, and how its axes lie in memory."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import takewhile

from frontend.ir import Map
from fusion.schedule.body import Access, Body, Step, Sweep, state_dtypes
from fusion.schedule.indexing import Axis, Linear, count_points
from fusion.schedule.instructions import instructions
from fusion.schedule.layout import VECTOR_BYTES, dense_strides, memory_order

# Alone on an H200, these take their float32 or complex64 operands slower than memory brings them.
_LONG = "pow erfc erfcinv lgamma asinh acosh atanh expm1 log log2 log10 log1p"
_LONG_FUNCTIONS = frozenset(map(Map, _LONG.split()))
_BITCAST = Map("bitcast")
FEW_CHANNELS = 8  # which a transposing tile takes whole, and alone


@dataclass(frozen=True)
class Work:
    kept: int
    reduced: int = 1
    columns: int = 1  # kept elements that lie side by side; 1 if the reduced ones do
    across: int = 1  # with no reduction: the inner extent of operands in another memory order
    vector: int = 4  # elements of the narrowest streamed dtype in 16 bytes
    itemsize: int = 4  # of the widest value that is streamed, or selected from
    read_bytes: int = 4  # for each element, from all that are streamed
    row_bytes: int = 4  # of all loads that change from one row to the next, broadcast ones too
    is_aligned: bool = True  # whether loads can be 16 bytes wide
    steps: int = 1
    looped_steps: int = 1  # each sweep of a looped row computes again what it needs
    held: int = 1  # registers for each element of a resident row
    states: int = 1  # registers for each lane of a looped row
    sweeps: int = 1  # of a looped row
    writes: bool = False  # whether it stores whole rows
    selects: bool = False  # by rank or by sorting, for which one program takes a whole row
    sorts: int = 0  # how many results a sort gives
    is_backup: bool = False  # a selection that seldom runs
    tickets: bool = False
    draws: bool = False  # random numbers
    looks_up: bool = False  # where to load from
    gathers: bool = False  # each element from a place of its own
    has_long_function: bool = False
    instructions: int = 1  # for each element, in the longest sweep
    hoisted: int = 0  # registers for the values of a column that a sweep's elements use
    scans: bool = False
    crossed: bool = False
    can_split: bool = True
    can_peel: bool = False
    # Where reduced axes lie both inside and outside kept ones: the inner run, and the columns
    # that the outer ones have if that run is left to the merge.
    inner: int = 1
    inner_columns: int = 1
    is_inner_aligned: bool = True

    def deferred(self) -> "Work":
        return replace(
            self,
            kept=self.kept * self.inner,
            reduced=self.reduced // self.inner,
            columns=self.inner_columns,
            is_aligned=self.is_inner_aligned,
            can_peel=False,
            inner=1,
        )


@dataclass(frozen=True)
class Streams:
    """A body's largest accesses, which decide the order of its loops."""

    body: Body

    @cached_property
    def accesses(self) -> list[Access]:
        body = self.body
        scattered = {store.access for store in body.stores if store.access.offset.lookups}
        sizes = {
            access: count_points(set(access.offset.axes) - {*body.ranked})
            * (access not in scattered)
            for access in body.accesses
        }
        most = max(sizes.values())
        return [access for access, size in sizes.items() if size == most]

    @cached_property
    def widest(self) -> Access:
        return max(self.accesses, key=lambda access: access.dtype.itemsize)

    @cached_property
    def run(self) -> int | None:
        """Triton moves a value between threads to store it at a wider dtype than was loaded. With
        several such stores 3.6 can fail to compile, so all accesses then take the same runs.
        """
        stores = (store.access for store in self.body.stores if store.access in self.accesses)
        widths = [access.dtype.itemsize for access in stores]
        is_mixed = len(widths) > 1 and max(widths) > self._narrowest
        return VECTOR_BYTES // max(widths) if is_mixed else None

    @cached_property
    def vector(self) -> int:
        """Elements in one access of a thread."""
        return self.run or VECTOR_BYTES // self._narrowest

    @cached_property
    def _narrowest(self) -> int:
        return min(access.dtype.itemsize for access in self.accesses)

    @cached_property
    def order(self) -> tuple[Axis, ...]:
        """Outermost first. Of mixed orders follow columns, whose tiles are long both ways."""
        body, axes = self.body, self.body.kept + self.body.reduced
        columns = [a for a in self.accesses if body.reduced and _innermost(a) in body.kept]
        strides = [tuple(_stride(a, axis) for axis in axes) for a in columns]
        strides = strides or [tuple(map(a.offset.stride, axes)) for a in self.accesses]
        return tuple(axes[at] for at in memory_order(tuple(a.extent for a in axes), strides))

    @cached_property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.order if axis in self.body.kept)

    @cached_property
    def reduced(self) -> tuple[Axis, ...]:
        in_order = tuple(axis for axis in self.order if axis in self.body.reduced)
        return self.body.reduced if self.body.scans or self.body.totals_a_scan else in_order

    @cached_property
    def columns(self) -> tuple[Axis, ...]:
        return inner_run(self.order, self.kept) if self.reduced else ()

    @cached_property
    def inner(self) -> tuple[Axis, ...]:
        """The reduced axes that lie inside kept ones, if others lie outside."""
        run = inner_run(self.order, self.reduced)
        return run if len(run) < len(self.reduced) and not self.body.scans else ()

    @cached_property
    def across(self) -> tuple[Axis, ...]:
        """The axes along which an operand in another order is dense, outermost first."""
        others = {at: x for x in self.accesses if (at := _innermost(x)) not in self.order[-1:]}
        if self.reduced or not (inner := min(filter(None, others), default=None)):
            return ()
        if self.order[-1].extent <= FEW_CHANNELS and inner == self.order[-2]:
            return self.order[:-1]
        run, offset = [inner], others[inner].offset
        for axis in sorted(self.order[:-1], key=offset.stride):
            if offset.stride(axis) == offset.stride(run[0]) * run[0].extent:
                run.insert(0, axis)
        return tuple(run)

    @cached_property
    def is_aligned(self) -> bool:
        return _is_aligned(self.widest, self.columns or self.reduced or self.kept)

    @cached_property
    def can_peel(self) -> bool:
        """Whether rows are dense, and only their starts and lengths keep loads narrow."""
        access, reduced = self.widest, self.reduced
        is_dense = access.offset.coefficients(reduced) == dense_strides(
            tuple(axis.extent for axis in reduced), tuple(range(len(reduced)))
        )
        is_plain = not (access.offset.divisions or access.offset.lookups or access.guards)
        is_long = count_points(reduced) >= 2 * self.vector
        has_aligned_base = access.buffer.alignment == VECTOR_BYTES
        return is_dense and is_plain and is_long and has_aligned_base and not self.is_aligned

    def _row_bytes(self, load: Access) -> int:
        axes = set(load.offset.axes)
        elements = 1 if axes.isdisjoint(self.reduced) else count_points(self.reduced)
        return 0 if axes.isdisjoint(self.kept) else elements * load.dtype.itemsize

    def work(self, online: Body) -> Work:
        """`online` is the body as looped rows compute it."""
        body, widest = self.body, self.widest
        selections = [fold for fold in body.folds if fold.selects]
        selected = [max(fold.operands[0].dtype.itemsize, 4) for fold in selections]
        outside = self.order[: len(self.order) - len(self.inner)]
        inner_columns = inner_run(outside, self.kept) + self.inner
        is_plain = not (selections or body.scans or body.crossed)
        maps = {step.op for step in body.steps if isinstance(step.op, Map)}
        has_columns = self.columns or self.inner  # the second once they are deferred
        swept = [sweep.steps for sweep in online.sweeps] or [body.steps]
        return Work(
            kept=count_points(self.kept),
            reduced=count_points(self.reduced),
            columns=count_points(self.columns),
            across=count_points(self.across),
            vector=self.vector,
            itemsize=max(selected, default=widest.dtype.itemsize),
            read_bytes=sum(a.dtype.itemsize for a in {*self.accesses} & {*body.loads}),
            row_bytes=sum(map(self._row_bytes, body.loads)),
            is_aligned=self.is_aligned,
            steps=len(body.steps),
            looped_steps=max(sum(len(sweep.steps) for sweep in online.sweeps), len(body.steps)),
            held=_held(body),
            states=max((_words(*sweep.folds) for sweep in online.sweeps), default=0),
            sweeps=len(online.sweeps),
            writes=any(map(body.is_swept_store, body.stores)),
            selects=bool(selections),
            sorts=count_points(body.ranked) if body.ranked else 0,
            is_backup=any(fold.is_skippable for fold in selections),
            tickets=bool(body.tickets),
            draws=Map("random_bits") in maps,
            looks_up=any(access.offset.lookups for access in self.accesses),
            gathers=any(a.offset.lookups and not _innermost(a) for a in self.accesses),
            has_long_function=not _LONG_FUNCTIONS.isdisjoint(maps),
            instructions=max(1, *(sum(map(instructions, steps)) for steps in swept)),
            hoisted=max(_hoisted(online, x) for x in online.sweeps) if has_columns else 0,
            scans=bool(body.scans),
            crossed=bool(body.crossed),
            can_split=is_plain or _has_only_first_scans(body),
            can_peel=is_plain and self.can_peel,
            inner=count_points(self.inner) if is_plain and not body.tickets else 1,
            inner_columns=count_points(inner_columns),
            is_inner_aligned=_is_aligned(widest, inner_columns),
        )


streams_of = lru_cache(8)(Streams)  # scheduling asks about one body several times in a row


def inner_run(order: Sequence[Axis], among: Container[Axis]) -> tuple[Axis, ...]:
    return tuple(takewhile(among.__contains__, reversed(order)))[::-1]


def _stride(access: Access, axis: Axis) -> int:
    """Along an axis that only steers a lookup, as if that moved by one position."""
    offset = access.offset
    looked_up = (
        abs(n)
        for atom, n in offset.terms
        if atom in offset.lookups and axis in Linear.of(atom).axes
    )
    return offset.stride(axis) or max(looked_up, default=0)


def _innermost(access: Access) -> Axis | None:
    """None if data decides where neighbours lie."""
    offset = access.offset
    strides: dict[Axis | None, int] = {axis: offset.stride(axis) for axis in offset.axes}
    strides[None] = min((abs(n) for atom, n in offset.terms if atom in offset.lookups), default=0)
    return min(filter(strides.get, strides), key=strides.__getitem__, default=None)


def _is_aligned(access: Access, inner: Sequence[Axis]) -> bool:
    """Whether it is made of dense runs of `inner` axes that each start on a 16-byte boundary."""
    run, starts = 1, [access.offset.constant]
    for atom, stride in sorted(access.offset.terms, key=lambda term: abs(term[1])):
        if stride == run and isinstance(atom, Axis) and atom in inner:
            run *= atom.extent
        else:
            starts.append(stride)
    per_vector = VECTOR_BYTES // access.dtype.itemsize
    is_on_boundary = not any(number % per_vector for number in [run, *starts])
    return is_on_boundary and access.buffer.alignment == VECTOR_BYTES


def _has_only_first_scans(body: Body) -> bool:
    """Whether no scan waits for another, or for a fold."""
    after: set[Step] = set()
    for step in body.steps:
        if step in body.scans or not after.isdisjoint(step.operands):
            after.add(step)
    is_nested = any(scan.operands[0] in after for scan in body.scans)
    return bool(body.scans) and not (body.folds or body.tickets or is_nested)


def _held(body: Body) -> int:
    """The most 32-bit values of one element that must outlive a fold."""
    # Crossed kernels also hold the rows that are loaded ahead.
    born: dict[Step, int] = {}
    last_use: dict[Step, int] = {}
    for at, sweep in enumerate(body.sweeps):
        new = [step for step in sweep.steps if step not in born]
        born |= dict.fromkeys(new, at)
        used = [x for step in [*new, *sweep.folds, *sweep.crossed] for x in step.operands]
        used += [store.value for store in sweep.stores]
        last_use |= dict.fromkeys(map(_source, used), at)
    values = [x for x in last_use if x in born and not isinstance(x.op, Linear)]
    live = ([x for x in values if born[x] < at <= last_use[x]] for at in range(len(body.sweeps)))
    return max([1 + bool(body.crossed), *(_words(*each) for each in live)]) + _words(*body.crossed)


def _hoisted(body: Body, sweep: Sweep) -> int:
    used = {x for step in sweep.steps if body.is_swept(step) for x in step.operands}
    return sum(max(x.dtype.itemsize // 4, 1) for x in used if x.axes and not body.is_swept(x))


def _source(step: Step) -> Step:
    """A value's bits take no register of their own."""
    return step.operands[0] if step.op == _BITCAST else step


def _words(*steps: Step) -> int:
    """A lane's registers for these values. Lanes share Welford's count, so it takes none."""
    total = 0
    for step in steps:
        dtypes = state_dtypes(step)[-2:] if step.is_fold else (step.dtype,)
        total += sum(max(dtype.itemsize // 4, 1) for dtype in dtypes)
    return total
