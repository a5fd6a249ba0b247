"""Draw the README's chart from the headline table of docs/benchmarks.md: `python -m benchmarks.chart`."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

DOCS = Path(__file__).parent.parent / "docs"
CHART = DOCS / "images" / "speed.svg"
_COLUMNS = "Workload", "Peer", "Ratio"
_TITLES = {
    "pca-tall": "PCA, tall",
    "pca-square": "PCA, square",
    "pca-sparse": "PCA, sparse",
    "projection": "Random projection, sparse map",
    "projection-gaussian": "Random projection, Gaussian",
    "omp-wide": "Orthogonal matching pursuit, wide",
    "omp-cv": "Orthogonal matching pursuit CV",
    "ridge-cv": "Ridge CV",
    "lasso-cv": "Lasso CV",
    "logistic": "Logistic regression",
    "forest": "Random forest",
    "bagging": "Bagging",
    "convert": "CSV to Zarr",
    "convert-parquet": "Parquet to Zarr",
}


class Bar(NamedTuple):
    title: str
    peer: str
    ratio: float

    @property
    def label(self) -> str:
        return f"{self.ratio:g}x {self.peer}"


def headline_bars(page: str) -> list[Bar]:
    """Each workload against its fastest peer, from the first table with the columns `_COLUMNS`."""
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines()]
    start = next((index for index, cells in enumerate(lines) if set(_COLUMNS) <= set(cells)), None)
    if start is None:
        raise ValueError(f"No table has the columns {_COLUMNS}")
    groups: list[list[Bar]] = []
    for cells in takewhile(bool, lines[start + 2 :]):
        workload, peer, ratio = (cells[lines[start].index(name)] for name in _COLUMNS)
        # A row with no workload is another peer of the one above.
        if workload:
            groups.append([])
            title = re.sub(r"`(.*?)`", lambda name: _TITLES.get(name[1], name[1]), workload)
        groups[-1].append(Bar(title, peer.replace("`", ""), float(ratio.strip("*").replace(",", ""))))
    return [min(group, key=lambda bar: bar.ratio) for group in groups]


def draw(bars: list[Bar]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((8.5, 0.8 + 0.28 * len(bars)), layout="constrained")
    ax, ratios = figure.subplots(), [bar.ratio for bar in bars]
    colours = ["#2a6fb0" if ratio >= 1 else "#c8552b" for ratio in ratios]
    ax.barh(range(len(bars)), [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colours)
    for row, bar in enumerate(bars):
        ax.annotate(bar.label, (max(bar.ratio, 1), row), (4, 0), textcoords="offset points", va="center")
    ax.set_xscale("log")
    ticks = [
        tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if min(ratios) / 2 < tick < 2 * max(ratios)
    ]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_yticks(range(len(bars)), [bar.title for bar in bars])
    ax.set(xlim=(min(*ratios, 1) / 1.2, 4 * max(ratios)), ylim=(len(bars) - 0.4, -0.6))
    ax.set_xlabel("Times as fast as the fastest peer (log scale)")
    ax.minorticks_off()
    ax.tick_params(left=False)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return figure


if __name__ == "__main__":
    import matplotlib

    # Text stays text, and the same table gives the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dml"}):
        chart = draw(headline_bars((DOCS / "benchmarks.md").read_text("utf-8")))
        chart.savefig(CHART, metadata={"Date": None})
