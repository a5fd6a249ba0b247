"""No estimator escapes the tests on awkward data."""

from importlib import import_module
from pathlib import Path

from tests.contract.registry import CASES


def test_the_suites_cover_exactly_the_registered_estimators():
    suites = {path.stem for path in Path(__file__).parent.glob("test_*.py")} - {Path(__file__).stem}
    covered = set().union(*(import_module(f"tests.contract.awkward.{name}").COVERED for name in suites))
    assert covered == {type(case.estimator).__name__ for case in CASES}
