"""Writes one kernel: a body's steps, placed in its loop nest."""

import textwrap

from fusion.codegen.folds import FoldWriter
from fusion.codegen.library import complete_source
from fusion.codegen.names import kernel_name
from fusion.codegen.rows import RowWriter
from fusion.codegen.signature import KernelCode, Source
from fusion.codegen.steps import Overwritten, StepWriter
from fusion.schedule.body import Body
from fusion.schedule.nest import Loop, Nest

LINE_WIDTH = 100


def emit(body: Body, nest: Nest, overwritten: Overwritten) -> tuple[KernelCode, tuple[Source, ...]]:
    """The code, and the source of each parameter."""
    steps = StepWriter(body, nest, overwritten)
    _write_kernel(steps)
    parameters, sources = steps.signature.ordered()
    name = kernel_name(body, nest.first_sweep > 0)
    head = _head(name, ", ".join(parameter.name for parameter in parameters))
    source = complete_source("\n".join(["@triton.jit", head, *steps.text.lines, ""]))
    return KernelCode(name, source, parameters, nest.warps, nest.registers), sources


def _head(name: str, parameters: str) -> str:
    if len(line := f"def {name}({parameters}):") <= LINE_WIDTH:
        return line
    lines = textwrap.fill(parameters, LINE_WIDTH - 4)
    return f"def {name}(\n{textwrap.indent(lines, '    ')}\n):"


def _write_kernel(steps: StepWriter) -> None:
    body, nest, text, address = steps.body, steps.nest, steps.text, steps.address
    for loop in nest.grid:
        if loop.tile == 1:
            address.define_index(loop, address.block(loop))
        else:
            text.line(f"{loop.name}_start = {address.block(loop)} * {loop.tile}")
            address.define_index(loop, address.lanes(loop, f"{loop.name}_start"))
    if nest.has_odd_end:
        _write_odd_length(steps, nest.loops[0])
        return
    for loop in nest.grid:
        if loop.tile > 1:
            address.define_mask(loop)
    if not nest.reduction:
        steps.compute_and_store(body.stores)
    elif body.crossed:
        _write_rows_and_columns(steps, nest.reduction)
    else:
        rows = RowWriter(steps, nest.reduction)
        rows.write(rows.open_pieces())
    if nest.ranked:
        steps.enter(body.tail, nest.after_sorting())
        rows = RowWriter(steps, nest.ranked)
        rows.write(rows.open_pieces())


def _write_odd_length(steps: StepWriter, loop: Loop) -> None:
    """Whole tiles go unmasked: a mask that can end within 16 bytes narrows every access."""
    start = f"{loop.name}_start" if loop.tile > 1 else loop.name
    with steps.text.block(f"if {start} + {loop.tile} <= {steps.address.size(loop)}:"):
        steps.compute_and_store(steps.body.stores)
    with steps.text.block("else:"):
        steps.address.define_mask(loop)
        steps.compute_and_store(steps.body.stores)


def _write_rows_and_columns(steps: StepWriter, within: Loop) -> None:
    """A program loops over its share of the rows, and keeps the columns' states in registers."""
    body, nest, text, address = steps.body, steps.nest, steps.text, steps.address
    loop, part, rows = nest.named("x"), nest.named("part"), RowWriter(steps, within)
    assert loop
    pieces, crossed = rows.open_pieces(), []
    same_in_all_rows = [s for s in body.steps if not s.level and s.axes.isdisjoint(body.kept)]
    steps.compute(step for step in same_in_all_rows if not body.is_swept(step))
    for piece in pieces:
        with text.scope(piece):
            steps.compute(same_in_all_rows)
        crossed.append({fold: FoldWriter(steps, fold, loop) for fold in body.crossed})
        for writer in crossed[-1].values():
            writer.start()
    first, stride = "0", str(loop.tile)
    if part:
        first, stride = f"part * {loop.tile}", f"{address.size(part)} * {loop.tile}"
    starts = f"tl.range({first}, {address.size(loop)}, {stride}, num_stages={nest.stages})"
    with text.block(f"for x_start in {starts}:"):
        address.define_index(loop, address.lanes(loop, "x_start"))
        if loop.tile > 1:
            address.define_mask(loop)
        rows.write([dict(piece) for piece in pieces], crossed)
    for piece, writers in zip(pieces, crossed, strict=True):
        with text.scope(piece):
            piece |= {fold: writer.finish() for fold, writer in writers.items()}
            steps.compute_and_store([store for store in body.stores if store.value in body.late])
