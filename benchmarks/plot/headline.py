"""Draws the README's chart from the tables of docs/performance.md.

python -m benchmarks.plot.headline
"""

from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
SOURCE, CHART = DOCS / "performance.md", DOCS / "headline.svg"

WORKLOADS = {  # by their names in the tables, which end in a shape and a dtype
    "sub alpha 8192x8192 float32": "a - 2.5*b",
    "complex sub-mul 4096x4096 complex64": "(a - 2*r)*b - a",
    "aminmax dim=1 16384x4096 bfloat16": "aminmax of rows",
    "softmax 4096x50257 bfloat16": "Softmax",
    "layernorm backward 65536x768 bfloat16": "Layer norm backward formula",
    "median dim=1 8192x4096 float32": "Median of rows",
    "topk 50 1024x50257 float32": "Top 50 of rows",
}
BARS = {"Ours": "fusion", "Eager": "eager torch", "`torch.compile`": "torch.compile", "JAX": "JAX"}
FLOOR = "Floor"
KEY = (
    "Each workload has its own scale.",
    "The line is the memory floor: the time to",
    "copy the bytes of the inputs and outputs.",
)

# There is no background, so each colour must show on white and on near-black.
INK, OURS, PEERS, FLOOR_INK = "#747c87", "#2b7de0", "#747c8790", "#d9640f"
COLUMNS, PANEL_WIDTH, PANEL_HEIGHT = 2, 410, 104
NAMES_WIDTH, LONGEST_BAR, LINE, BAR_HEIGHT = 94, 250, 17, 11


def table_rows(page: str) -> Iterator[dict[str, str]]:
    """The cells of each line of a table, by their headings."""
    headings: list[str] = []
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if not line.startswith("|"):
            headings = []
        elif headings:
            yield dict(zip(headings, cells, strict=False))
        else:
            headings = cells


def kernel_times(page: str, workload: str) -> dict[str, float]:
    """From its first row with all our columns. A cell is "kernel time (elapsed time)"."""
    columns = [FLOOR, *BARS]
    for row in table_rows(page):
        if row.get("Workload") == workload and all(map(row.get, columns)):
            return {name: float(row[name].split()[0].replace(",", "")) for name in columns}
    raise LookupError(f"no table of {SOURCE.name} has {workload!r} with the columns {columns}")


def panel(workload: str, times: Mapping[str, float]) -> Iterator[str]:
    shape, dtype = workload.split()[-2:]
    title = f'<tspan font-weight="bold">{escape(WORKLOADS[workload])}</tspan>'
    yield f"<text>{title}, {shape.replace('x', '&#215;')} {dtype}</text>"
    scale = LONGEST_BAR / max(times.values())
    for at, (column, name) in enumerate(BARS.items(), 1):
        y, width = at * LINE + 2, times[column] * scale
        style = f' fill="{OURS}" font-weight="bold"' if column == "Ours" else ""
        yield f'<text y="{y}"{style}>{name}</text>'
        yield (
            f'<rect x="{NAMES_WIDTH}" y="{y - BAR_HEIGHT + 1}" width="{width:.1f}" '
            f'height="{BAR_HEIGHT}" fill="{OURS if style else PEERS}"/>'
        )
        x = NAMES_WIDTH + max(width, times[FLOOR] * scale) + 5
        yield f'<text x="{x:.0f}" y="{y}"{style}>{int(times[column] + 0.5):,}</text>'
    yield floor_line(NAMES_WIDTH + times[FLOOR] * scale, 6, len(BARS) * LINE)


def floor_line(x: float, y: float, length: float) -> str:
    return f'<path d="M{x:.1f} {y}v{length}" stroke="{FLOOR_INK}" stroke-width="1.5"/>'


def key() -> Iterator[str]:
    yield '<text font-weight="bold">Kernel time in &#181;s. Shorter is faster.</text>'
    yield f'<text y="{LINE + 2}">{KEY[0]}</text>'
    yield floor_line(1, LINE + 15, 2 * LINE - 2)
    for at, line in enumerate(KEY[1:], 2):
        yield f'<text x="9" y="{at * LINE + 10}">{line}</text>'


def draw(page: str) -> str:
    panels = [key(), *(panel(each, kernel_times(page, each)) for each in WORKLOADS)]
    width, height = COLUMNS * PANEL_WIDTH, -(-len(panels) // COLUMNS) * PANEL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="13" fill="{INK}">'
    ]
    for at, elements in enumerate(panels):
        row, column = divmod(at, COLUMNS)
        corner = f"{column * PANEL_WIDTH + 2} {row * PANEL_HEIGHT + LINE}"
        lines += [f'<g transform="translate({corner})">', *elements, "</g>"]
    return "\n".join([*lines, "</svg>", ""])


if __name__ == "__main__":
    CHART.write_text(draw(SOURCE.read_text(encoding="utf-8")))
