"""A user's function is known by all that it reads."""

import sys
from importlib import invalidate_caches

import numpy as np
import pytest

from dml.engine.checkpoint import code_parts
from dml.engine.checkpoint.digest import Digests, OpaqueError

# The script defines `f`, and may import the module. A change of N changes what `f` does.
CASES = {
    "closure": ("f = (lambda k: lambda x: k * x)(N)", ""),
    "partial": ("import functools; f = functools.partial(pow, exp=N)", ""),
    "attribute": ("def f(x): return f.k * x\nf.k = N", ""),
    "class array": ("import numpy\nclass F:\n k = numpy.array([N])\nf = F()", ""),
    "estimator": ("from sklearn.base import *\nclass F(BaseEstimator):\n k = [N]\nf = F()", ""),
    "property": ("class F:\n k = property(lambda self: N)\nf = F()", ""),
    "module's value": ("import mine; mine.k = N; f = lambda x: mine.k * x", "k = 0"),
    "module's function": ("import mine; mine.k = N; f = lambda x: mine.g(x)", "def g(x): return k * x"),
    "whole module": ("import mine; mine.k = N; f = lambda x: vars(mine)['k']", ""),
    "import inside": ("def f(x):\n from mine import g\n return g(x)", "def g(x): return N * x"),
    "environment": ("import os; os.environ['K'] = 'N'; f = lambda x: os.getenv('K')", ""),
    "arguments": ("import sys; sys.argv = ['N']; f = lambda x: sys.argv[0]", ""),
    "decorator": ("import functools, json; f = functools.wraps(json.dumps)(lambda x: N)", ""),
    "numba": ("import numba; f = numba.vectorize(lambda x: N * x)", ""),
}


@pytest.fixture
def digest(tmp_path, monkeypatch):
    monkeypatch.setenv("K", "")
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def of(script, module, number, folder="own"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "mine.py").write_text(module.replace("N", number))
        monkeypatch.syspath_prepend(tmp_path / folder)
        invalidate_caches()
        code_parts._sources_digest.cache_clear()
        space = {"__name__": "__main__"}
        try:
            exec(script.replace("N", number), space)
            return Digests().of(space["f"])
        finally:
            sys.modules.pop("mine", None)

    return of


@pytest.mark.parametrize("case", CASES)
def test_it_repeats_and_shows_a_change(case, digest):
    assert digest(*CASES[case], "2") == digest(*CASES[case], "2") != digest(*CASES[case], "3")


def test_a_package_installed_again_under_one_version(digest):
    case = "from mine import f", "__version__ = '0.1'\ndef f(x): return N * x"
    first, again, edited = (digest(*case, number, "site-packages") for number in "223")
    assert first == again != edited


def test_a_function_that_hides_its_code_is_refused():
    with pytest.raises(OpaqueError, match="frompyfunc"):
        Digests().of(np.frompyfunc(abs, 1, 1))
