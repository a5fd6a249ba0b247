"""Tables to Zarr, beside the parsing and writing that this cannot avoid; and arrays to tables."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.definitions import Benchmark, Results, Side
from benchmarks.meter import Meter
from benchmarks.stores import Dataset, Store

CHECKED_ROWS = 8


def _values(shape: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape).round(5)


def _write_files(data: Dataset, folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    values = _values(data.shape)
    columns = {f"c{number}": column for number, column in enumerate(np.ascontiguousarray(values.T))}
    table = pa.table({"id": [f"r{row}" for row in range(len(values))], **columns})
    pyarrow.csv.write_csv(table, folder / "X.csv")
    pyarrow.parquet.write_table(table, folder / "X.parquet", row_group_size=100_000)
    np.save(folder / "X.npy", values)


def _last_rows(path: str) -> Results:
    import zarr

    return {"rows": zarr.open_array(f"{path}/X", mode="r")[-CHECKED_ROWS:]}


def _finish_imports() -> None:
    """pyarrow imports pandas, where there is one, when it first makes an array. Imports are not timed."""
    import pyarrow as pa

    pa.array([0])


def _convert(name: str, store: Store, meter: Meter) -> Results:
    import dml.storage.files.parquet
    import dml.storage.files.table_writing
    import dml.storage.files.text_table  # noqa: F401
    from dml import convert

    _finish_imports()
    with tempfile.TemporaryDirectory() as folder:
        with meter:
            convert(store.folder / name, f"{folder}/out.zarr")
        return _last_rows(f"{folder}/out.zarr")


def _batches(file: Path, wide: bool) -> Iterator[Any]:
    import pyarrow.csv
    import pyarrow.parquet

    if file.suffix == ".parquet":
        return pyarrow.parquet.ParquetFile(file).iter_batches()
    # The default block holds only a few lines of a wide table, which is many times slower.
    return pyarrow.csv.open_csv(file, pyarrow.csv.ReadOptions(block_size=(32 if wide else 4) << 20))


def _stream_then_write(name: str, store: Store, meter: Meter) -> Results:
    """pyarrow's batches are thrown away, and the store is written from values that are already in memory."""
    import pyarrow.csv
    import pyarrow.parquet  # noqa: F401

    from dml import write

    _finish_imports()
    values = np.load(store.folder / "X.npy")
    rows, columns = ([f"r{number}" for number in range(length)] for length in values.shape)
    with tempfile.TemporaryDirectory() as folder:
        with meter:
            for _ in _batches(store.folder / name, len(columns) > 2000):
                pass
            write(values, f"{folder}/out.zarr", row_names=rows, feature_names=columns)
        return _last_rows(f"{folder}/out.zarr")


def _export(name: str, store: Store, meter: Meter, by_dml: bool) -> Results:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    import dml.storage.output.table_file
    from dml import write

    _finish_imports()
    values = np.load(store.folder / "X.npy")
    rows = [f"r{number}" for number in range(len(values))]
    save = pyarrow.csv.write_csv if name.endswith("csv") else pyarrow.parquet.write_table
    with tempfile.TemporaryDirectory() as folder:
        with meter:
            if by_dml:
                write(values, f"{folder}/{name}", row_names=rows)
            else:
                columns = {f"x{number}": column for number, column in enumerate(values.T)}
                save(pa.table({"id": rows, **columns}), f"{folder}/{name}")
        return {"rows": dml.open(f"{folder}/{name}").to_dask()[-CHECKED_ROWS:].compute()}


def _error(store: Store, results: Results) -> float:
    return float(np.abs(results["rows"] - np.load(store.folder / "X.npy", "r")[-CHECKED_ROWS:]).max())


def _benchmark(name: str, file: str, data: Dataset) -> Benchmark:
    sides = [
        Side("dml", partial(_convert, file), is_dml=True),
        Side("pyarrow-then-write", partial(_stream_then_write, file)),
    ]
    about = f"Conversion of a {data.name} in {file.rpartition('.')[2]} to Zarr, with row and column names"
    return Benchmark(name, about.replace("-table", " table"), sides, data, _error, 0.0)


def _export_benchmark(kind: str, data: Dataset) -> Benchmark:
    sides = [
        Side(name, partial(_export, f"out.{kind}", by_dml=name == "dml"), is_dml=name == "dml")
        for name in ("dml", "pyarrow")
    ]
    return Benchmark(
        f"write-{kind}", f"An array in memory as {kind}, with row names", sides, data, _error, 0.0
    )


_TALL = Dataset("tall-table", (300_000, 100), (None, None), _write_files)
_WIDE = Dataset("wide-table", (1_000, 20_000), (None, None), _write_files, long_axis=1)

BENCHMARKS = [
    _benchmark("convert", "X.csv", _TALL),
    _benchmark("convert-wide", "X.csv", _WIDE),
    _benchmark("convert-parquet", "X.parquet", _TALL),
    _benchmark("convert-parquet-wide", "X.parquet", _WIDE),
    _export_benchmark("csv", _TALL),
    _export_benchmark("parquet", _TALL),
]
