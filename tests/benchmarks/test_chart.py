from xml.etree import ElementTree

from benchmarks.chart import CHART, DOCS, Bar, headline_bars

PAGE = """
| Workload | Time |
|---|---|
| `other` | 9 |

| Workload | dml (s) | Peer | Ratio |
|---|---|---|---|
| `pca-tall` | 1 | slow | 19 |
| | | `quick` | 1.5 |
| `new` (small) | 2 | quick | 0.9 |

| `later` | 2 | quick | 3 |
"""


def test_each_workload_is_set_against_its_fastest_peer():
    assert headline_bars(PAGE) == [Bar("PCA, tall", "quick", 1.5), Bar("new (small)", "quick", 0.9)]


def test_the_chart_shows_the_current_table():
    drawn = [text.text for text in ElementTree.parse(CHART).iterfind(".//{*}text")]
    labels = [bar.label for bar in headline_bars((DOCS / "benchmarks.md").read_text("utf-8"))]
    assert drawn[-len(labels) :] == labels, "Run: python -m benchmarks.chart"
