"""The manual's examples run, its links lead somewhere, and its reference is whole and agrees with plans."""

import re
import sys
from pathlib import Path
from types import ModuleType

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import dml
from tests.contract.registry import CASES

ROOT = Path(__file__).parent.parent
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    # A page's settings must not reach other tests.
    with dask.config.set(dml=dict(dask.config.get("dml", {}))):
        for block in PYTHON_BLOCK.finditer(text):
            # The blank lines make a traceback point at the page's own line.
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(source, str(page), "exec"), namespace)


@pytest.mark.filterwarnings("ignore")
def test_the_example_estimator_passes_scikit_learns_checks(monkeypatch):
    # In a module, because the checks pickle it.
    monkeypatch.setitem(sys.modules, "centre", module := ModuleType("centre"))
    exec(PYTHON_BLOCK.search((ROOT / "docs/architecture.md").read_text("utf-8"))[1], vars(module))
    check_estimator(module.Centre(), on_skip=None)


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []


def test_the_reference_has_every_public_name():
    modules = [dml, *(getattr(dml, name) for name in (*dml._MODULES, "plotting"))]
    public = {name for module in modules for name in module.__all__}
    assert public - set(re.findall(r"`(?:\w+\.)?(\w+)`", REFERENCE)) == set()


def stated_passes(name, shape):
    """The cell in the first row of the reference that names the estimator and has such a column."""
    for table in re.findall(r"(?:^\|.*\n)+", REFERENCE, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for column, title in enumerate(header):
            for row in rows:
                if title.startswith((shape, "Passes")) and f"`{name}`" in row[0]:
                    return row[column]
    pytest.fail(f"The reference gives no passes for {name}")


@pytest.mark.parametrize(("shape", "size"), [("Tall", (400_000, 40)), ("Wide", (1000, 50_000))])
def test_the_reference_gives_the_planned_passes(shape, size):
    X, y, checked = dml.open(da.zeros(size, chunks=5000)), np.arange(size[0]) % 2, 0
    for case in CASES:
        name = type(case.estimator).__name__
        # A cell that starts with a number or a range, or offers a second number. The rest depend on members.
        if stated := re.match(r"(\d+)(?: to (\d+))?(?:$|[,;] (?:or (\d+))?)", stated_passes(name, shape)):
            least, most = int(stated[1]), int(stated[2] or stated[3] or stated[1])
            assert least <= dml.plan(case.estimator, X, y).passes <= most, name
            checked += 1
    assert checked > len(CASES) / 2
