import numpy as np
import pytest

import dml


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read():
    """A source's values, made dense, and its row and column names as lists."""

    def read(source, **options):
        matrix = dml.open(source, **options)
        values = matrix.to_dask().compute()
        names = [None if n is None else list(n) for n in (matrix.row_names, matrix.feature_names)]
        return values if isinstance(values, np.ndarray) else values.toarray(), *names

    return read
