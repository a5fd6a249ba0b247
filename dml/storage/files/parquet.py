"""Read a Parquet file, or a folder of parts, some columns at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dml.numerics.arrays import FLOAT64, exact_dtype
from dml.storage.files.data_file import DataFile
from dml.storage.files.tables import Batch, Table
from dml.storage.fs.extras import require

pa, pq = (require(module, "Reading Parquet") for module in ("pyarrow", "pyarrow.parquet"))

_BATCH_BYTES = 16_000_000
# An open column holds a page and a dictionary of about 1 MB each, packed and unpacked.
_COLUMN_BYTES = 4_000_000
_BUFFER_BYTES = 65_536


class ParquetTable(Table):
    def __init__(self, file: DataFile) -> None:
        self.file, self._parts = file, _parts(file)
        # Opening costs some time for every column, so the last part stays open.
        self._last: tuple[str, Any] | None = None
        self._group_rows = 1
        with self._explaining():
            self._schema = self._open(self._parts[0]).schema_arrow
            for path in self._parts:
                part = self._open(path)
                if path != self._parts[0] and not part.schema_arrow.equals(self._schema):
                    raise ValueError(f"The parts of {file} differ in their columns, from {path} on.")
                self._group_rows = max(self._group_rows, _longest_group(part.metadata))
        self.columns, self._types = self._schema.names, self._schema.types
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"{file} has columns of the same name, which Parquet readers cannot tell apart.")
        numeric = {kind.id for kind in _distinct(self._types) if _is_number(kind)}
        self.is_text = np.array([kind.id not in numeric for kind in self._types])
        index = (self._schema.pandas_metadata or {}).get("index_columns", [])
        if len(index) == 1 and index[0] in self.columns:
            self.index = self.columns.index(index[0])
        else:
            self.levels = frozenset(column for column, name in enumerate(self.columns) if name in index)

    def _open(self, path: str) -> Any:
        if self._last is None or self._last[0] != path:
            stream = pa.OSFile(path) if self.file.is_local else self.file.fs.open(path, "rb")
            metadata = pq.read_metadata(stream)
            buffer = _BUFFER_BYTES if 8 * _longest_group(metadata) > _BUFFER_BYTES else 0
            options = {"buffer_size": buffer, "pre_buffer": False, "page_checksum_verification": True}
            self._last = path, pq.ParquetFile(stream, metadata=metadata, **options)
        return self._last[1]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            raise OSError(f"Cannot read {self.file} as Parquet: {error}") from None

    def sample(self, column: int) -> list[str]:
        first = next(self._read([column], 400), None)
        return [] if first is None else ["" if v is None else str(v) for v in first.column(0).to_pylist()]

    def dtype(self, numbers: list[int]) -> np.dtype:
        kinds = _distinct(self._types[column] for column in numbers)
        if any(map(pa.types.is_decimal, kinds)):
            return FLOAT64
        return np.result_type(
            np.float32, *(exact_dtype(pa.array([], kind).to_numpy(False).dtype) for kind in kinds)
        )

    def columns_at_once(self, limit: int) -> int:
        return max(limit // (min(24 * self._group_rows, _COLUMN_BYTES) + 10_000), 1)

    def batches(self, numbers: list[int], others: list[int], limit: int, threads: int) -> Iterator[Batch]:
        kind = pa.from_numpy_dtype(self.dtype(numbers))
        rows = max(min(_BATCH_BYTES, limit // 8) // (8 * len(numbers) + 64 * len(others)), 1)
        # Each batch has a fixed cost for every column, so very short batches are slow.
        rows = max(rows, min(self._group_rows, 1024))
        converts = any(self._types[column].id != kind.id for column in numbers)
        wanted = pa.schema([(self.columns[column], kind) for column in numbers]) if converts else None
        for batch in self._read(numbers + others, rows, threads > 1):
            values = np.empty((len(batch), 0))
            if numbers:
                chosen = batch.select(range(len(numbers))) if others else batch
                chosen = chosen.cast(wanted, safe=False) if converts else chosen
                values = chosen.to_tensor(null_to_nan=True, row_major=False).to_numpy()
            yield Batch(values, [batch.column(self.columns[column]) for column in others])

    def _read(self, columns: list[int], rows: int, threads: bool = False) -> Iterator[Any]:
        names = [self.columns[column] for column in columns]
        with self._explaining():
            for path in self._parts:
                for batch in self._open(path).iter_batches(rows, columns=names, use_threads=threads):
                    # Asked for the column "a", Arrow also returns "a.b".
                    yield batch if batch.num_columns == len(names) else batch.select(names)


def _distinct(types: Iterable[Any]) -> list[Any]:
    """One type for each type ID. A set would hash every type, which is slow."""
    return list({kind.id: kind for kind in types}.values())


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _longest_group(metadata: Any) -> int:
    return max((metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)), default=0)


def _parts(file: DataFile) -> list[str]:
    """In the order of the numbers in their names, so that part.10 follows part.9."""
    if not file.fs.isdir(file.path):
        return [file.path]
    paths = [path for path in file.fs.ls(file.path, detail=False) if path.rpartition("/")[2][:1] not in "._"]
    if not paths or not all(map(file.fs.isfile, paths)):
        raise ValueError(f"{file} must hold Parquet files, and no folders: partitions are not read.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
