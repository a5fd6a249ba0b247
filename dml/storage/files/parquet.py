"""Read a Parquet file, or a folder of parts and partitions, some columns at a time."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from typing import Any

import numpy as np

from dml.numerics.arrays import FLOAT64, Array, exact_dtype
from dml.storage.files.cells import to_target
from dml.storage.files.data_file import DataFile
from dml.storage.files.parquet_parts import list_parts, partition_columns
from dml.storage.files.tables import SAMPLE_ROWS, Batch, Question, Table, TableOptions, listing
from dml.storage.fs.extras import require

pa, pq = (require(module, "Reading Parquet") for module in ("pyarrow", "pyarrow.parquet"))

_BATCH_BYTES = 16_000_000
# An open column holds a page and a dictionary of about 1 MB each, packed and unpacked.
_COLUMN_BYTES = 4_000_000
_BUFFER_BYTES = 65_536
_DASK_INDEX = "__null_dask_index__"
# Parquet has nulls, so the text NA is a label. These are what pandas makes of a null that is cast to text.
_NO_LABEL = ["", "nan", "NaN", "<NA>"]


class ParquetTable(Table):
    def __init__(self, file: DataFile, options: TableOptions) -> None:
        self.file, self._parts = file, list_parts(file)
        # Opening costs some time for every column, so the last part stays open.
        self._last: tuple[str, Any] | None = None
        self._group_rows, self._samples = 1, dict[int, list[str]]()
        schema, lengths, indexes = None, [], []
        for path in self._parts:
            with self._explaining(path):
                part = self._open(path)
            own = part.schema_arrow
            schema = self._merged(schema, own, path)
            indexes.append((own.pandas_metadata or {}).get("index_columns", []))
            lengths.append(part.metadata.num_rows)
            self._group_rows = max(self._group_rows, _longest_group(part.metadata))
        assert schema is not None
        types = dict(zip(schema.names, schema.types, strict=True))
        # Dask numbers the rows of each part anew. Under the same title, it stores text that is real names.
        if _DASK_INDEX in types and pa.types.is_integer(types[_DASK_INDEX]):
            del types[_DASK_INDEX]
        self._stored = schema.names[:1]
        partitions = partition_columns(file, self._parts)
        self._partitions = {name: cells for name, cells in partitions.items() if name not in types}
        types |= {name: cells.type for name, cells in self._partitions.items()}
        index = [name for name in indexes[0] if isinstance(name, str) and name in types]
        self._ranges = self._range_index(indexes, lengths, types, options)
        for title in self._ranges:
            self.keys, index, types[title] = frozenset([len(types)]), [title], pa.int64()
        self.columns, self._types = list(types), list(types.values())
        numeric = {kind.id for kind in _distinct(self._types) if _is_number(kind)}
        self.is_text = np.array([kind.id not in numeric for kind in self._types])
        if len(index) == 1:
            self.index = self.columns.index(index[0])
        else:
            self.levels = frozenset(map(self.columns.index, index))

    def _merged(self, schema: Any, own: Any, path: str) -> Any:
        """Columns are matched by name, and take a type that holds the values of every part."""
        if len(set(own.names)) < len(own):
            raise ValueError(f"{self.file} has columns of the same name, which readers cannot tell apart.")
        if schema is None or own.equals(schema):
            return own
        where = f"The parts of {self.file} differ in their columns, from {path.rpartition('/')[2]} on"
        if odd := sorted(set(own.names) ^ set(schema.names)):
            raise ValueError(f"{where}: not all have {listing(odd)}.")
        try:
            return pa.unify_schemas([schema, own], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(f"{where}: {error}") from None

    def _range_index(
        self, indexes: list[Any], lengths: list[int], taken: Container[str], options: TableOptions
    ) -> dict[str, list[range]]:
        """The title and each part's values of a pandas RangeIndex, unless it only counts the rows."""
        if not all(len(index) == 1 and isinstance(index[0], dict) for index in indexes):
            return {}
        ranges = [range(index["start"], index["stop"], index["step"]) for (index,) in indexes]
        title = indexes[0][0]["name"]
        starts = accumulate(lengths, initial=0)
        counts = all(r.step == 1 and r.start in (0, start) for r, start in zip(ranges, starts, strict=False))
        if title in taken or (title is None and counts):
            return {}
        if list(map(len, ranges)) == lengths:
            return {"__index_level_0__" if title is None else str(title): ranges}
        if title is not None and options.name_column is None:
            raise Question(
                f"{self.file} has lost its index {title!r}: pandas kept only its range, and the rows were "
                "split up. Save it with index=True, or pass name_column=False (--name-column '').",
                name_column=False,
            )
        return {}

    def _open(self, path: str) -> Any:
        if self._last is None or self._last[0] != path:
            stream = pa.OSFile(path) if self.file.is_local else self.file.fs.open(path, "rb")
            metadata = pq.read_metadata(stream)
            buffer = _BUFFER_BYTES if 8 * _longest_group(metadata) > _BUFFER_BYTES else 0
            options = {"buffer_size": buffer, "pre_buffer": False, "page_checksum_verification": True}
            self._last = path, pq.ParquetFile(stream, metadata=metadata, **options)
        return self._last[1]

    @contextmanager
    def _explaining(self, path: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            part = self.file / path.removeprefix(self.file.path).lstrip("/")
            raise OSError(f"Cannot read {part} as Parquet: {error}") from None

    def sample(self, column: int) -> list[str]:
        if column not in self._samples:
            cells = (cell for batch in self._read([column], SAMPLE_ROWS) for cell in batch[0].to_pylist())
            self._samples[column] = ["" if cell is None else str(cell) for cell in islice(cells, SAMPLE_ROWS)]
        return self._samples[column]

    def target(self, column: int, cells: Any, is_weight: bool = False) -> Array:
        return to_target(cells, ".", _NO_LABEL, f"The {self.place(column)}")

    def dtype(self, numbers: list[int]) -> np.dtype:
        kinds = _distinct(self._types[column] for column in numbers)
        if any(pa.types.is_decimal(kind) or pa.types.is_null(kind) for kind in kinds):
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
        stored = [name for name in names if name not in self._partitions and name not in self._ranges]
        schema = None
        for number, path in enumerate(self._parts):
            with self._explaining(path):
                start = 0
                # Without a stored column, nothing would give the batches their lengths.
                for batch in self._open(path).iter_batches(rows, None, stored or self._stored, threads):
                    stop = start + len(batch)
                    for name in self._partitions.keys() & names:
                        batch = batch.append_column(
                            name, pa.repeat(self._partitions[name][number], len(batch))
                        )
                    for name in self._ranges.keys() & names:
                        own = self._ranges[name][number][start:stop]
                        batch = batch.append_column(name, pa.array(np.arange(own.start, own.stop, own.step)))
                    # Asked for the column "a", Arrow also returns "a.b".
                    batch, start = batch if batch.schema.names == names else batch.select(names), stop
                    if len(self._parts) > 1:
                        schema = schema or pa.schema([(self.columns[c], self._types[c]) for c in columns])
                        batch = batch if batch.schema.equals(schema) else batch.cast(schema, safe=False)
                    yield batch


def _distinct(types: Iterable[Any]) -> list[Any]:
    """One type for each type ID. A set would hash every type, which is slow."""
    return list({kind.id: kind for kind in types}.values())


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return pa.types.is_null(kind) or any(test(kind) for test in tests)


def _longest_group(metadata: Any) -> int:
    return max((metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)), default=0)
