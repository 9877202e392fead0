"""Draws the sweep of normalisations: our speed-up over torch.compile, one panel an op."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.records import Record

COLUMNS = 2
BOUND = 0.9
STYLES = {"bfloat16": ("o", "#0072b2"), "float32": ("x", "#d55e00")}


def draw_panel(axes: Axes, records: Sequence[Record]) -> None:
    sizes = [[int(size) for size in record.shape.split("x")] for record in records]
    for dtype, (marker, colour) in STYLES.items():
        points = [
            (s[-1], r.speed_up) for s, r in zip(sizes, records, strict=True) if r.dtype == dtype
        ]
        widths, ratios = [x for x, _ in points], [y for _, y in points]
        axes.plot(widths, ratios, marker, color=colour, markersize=4, fillstyle="none", label=dtype)
    axes.axhline(1, color="0.6", linewidth=0.8, zorder=1)
    axes.axhline(BOUND, color="0.2", linewidth=0.8, linestyle="--", zorder=1, label=f"{BOUND}x")
    is_image = len(sizes[0]) == 4
    ticks = sorted({size[-1] for size in sizes}) if is_image else [4**n for n in range(3, 10)]
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [f"{tick // 1024}K" if tick >= 1024 else str(tick) for tick in ticks])
    axes.set_xlabel("image width" if is_image else "row width", labelpad=1)
    axes.set_title(records[0].op, loc="left", fontweight="bold", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.minorticks_off()


def draw(records: Sequence[Record]) -> Figure:
    ops = list(dict.fromkeys(record.op for record in records))
    rows = math.ceil(len(ops) / COLUMNS)
    figure = Figure(figsize=(8, 0.4 + 1.75 * rows), layout="constrained")
    low = min(0.7, 0.9 * min(record.speed_up for record in records))
    high = max(2.2, 1.15 * max(record.speed_up for record in records))
    ticks = [2.0**n for n in range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)]
    for position, op in enumerate(ops):
        axes = figure.add_subplot(rows, COLUMNS, position + 1, yscale="log", ylim=(low, high))
        axes.set_yticks(ticks, [f"{tick:g}x" for tick in ticks])
        draw_panel(axes, [record for record in records if record.op == op])
    figure.supylabel("Speed-up over default torch.compile (kernel time)", fontsize=10)
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
    return figure
