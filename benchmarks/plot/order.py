"""Draws the sweep of order statistics: our time and torch's by the length of a row."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.order import FEW_ROWS
from benchmarks.records import Record

ELEMENTS = 2**25  # that the times of many rows are scaled to
LINES = {"peer": ("eager torch", "#d55e00"), "ours": ("fusion", "#0072b2")}
LINES["floor"] = ("memory floor", "0.6")
TICKS = {4: "4", 64: "64", 2**10: "1K", 2**14: "16K", 2**18: "256K", 2**22: "4M"}


def _rows_and_length(record: Record) -> tuple[int, int]:
    first, second = map(int, record.shape.split("x"))
    return (second, first) if "dim=0" in record.op else (first, second)


def draw_panel(axes: Axes, records: Sequence[Record], is_many: bool) -> None:
    cases = [(*_rows_and_length(record), record) for record in records]
    cases = [case for case in cases if (case[0] > FEW_ROWS) == is_many]
    lengths = [length for _, length, _ in cases]
    scales = [ELEMENTS / (rows * length) if is_many else 1 for rows, length, _ in cases]
    for field, (label, colour) in list(LINES.items())[: 2 + is_many]:
        times = [getattr(case[2], field) * scale for case, scale in zip(cases, scales, strict=True)]
        axes.loglog(lengths, times, ".-", color=colour, label=label, markersize=4, linewidth=1)
    rows = "many rows" if is_many else f"{FEW_ROWS} rows"
    axes.set_title(f"{records[0].op}, {rows}", loc="left", fontweight="bold", fontsize=9)
    axes.set_xticks(list(TICKS), list(TICKS.values()))
    axes.set_xlim(2, 2**25)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.minorticks_off()


def draw(records: Sequence[Record]) -> Figure:
    ops = list(dict.fromkeys(record.op for record in records))
    figure = Figure(figsize=(8, 0.6 + 1.6 * len(ops)), layout="constrained")
    for op, pair in zip(ops, figure.subplots(len(ops), 2, squeeze=False), strict=True):
        for axes, is_many in zip(pair, (True, False), strict=True):
            draw_panel(axes, [record for record in records if record.op == op], is_many)
    figure.supxlabel("Elements in a row", fontsize=10)
    figure.supylabel("Kernel time in µs (many rows: for each 2²⁵ elements)", fontsize=10)
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
    return figure
