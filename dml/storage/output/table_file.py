"""Write rows that arrive in order as one Parquet, CSV or TSV file."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.files.spreadsheets import guarded, guarded_cells
from dml.storage.fs.extras import require
from dml.storage.naming.names import abridged

pa, arrow_csv, pq = (require(f"pyarrow{part}", "Writing a table") for part in ("", ".csv", ".parquet"))

MOST_COLUMNS = 100_000
MOST_VALUES = 10_000_000_000

_BATCH_VALUES = 8_000_000
# The rows of a row group, if there is room: each costs a description, and pyarrow would cut a longer one.
_LEAST_GROUP, _LONGEST_GROUP = 1 << 14, 1 << 20
# Rows are turned into columns so many values at a time, which stay in the processor's cache.
_SLAB_VALUES = 32_000
# The memory for one value of a batch while it is encoded, and for one text.
_VALUE_BYTES = {"parquet": 16, "text": 80}
_TEXT_BYTES = 200
# Parquet keeps a description of every column of every row group until the file ends.
_DESCRIPTION_BYTES = 1_200


@dataclass(frozen=True)
class TableFile:
    """A table with a title for each of its columns of values, and its row names, if any, before them."""

    suffix: str
    length: int
    titles: Sequence[str]
    row_names: Array | None
    # The bytes that the rows at hand may take.
    room: int

    def __post_init__(self) -> None:
        if len(self.titles) > MOST_COLUMNS or self.length * len(self.titles) > MOST_VALUES:
            raise ValueError(
                f"Cannot write {self.length:,} x {len(self.titles):,} values as a table: the limit is "
                f"{MOST_COLUMNS:,} columns and {MOST_VALUES:,} values, zeros included. Write Zarr, or fewer "
                "rows or columns."
            )
        if self._is_parquet and (twice := [name for name, n in Counter(self.titles).items() if n > 1]):
            raise ValueError(
                f"Parquet readers cannot tell columns of one name apart, and {abridged(twice, 8, repr)} "
                "would repeat. Give distinct feature_names, or write CSV or Zarr."
            )

    @property
    def kept_bytes(self) -> int:
        """The memory that grows until the file is finished."""
        groups = math.ceil(self.length / self._batch_rows) if self._is_parquet else 1
        return groups * len(self.titles) * _DESCRIPTION_BYTES

    def write(self, stream: Any, panels: Iterable[Values]) -> None:
        """`panels` are consecutive rows, all of one dtype: numbers, dense or sparse, or objects for text."""
        batches = self._batches(panels)
        first = next(batches)
        with self._writer(stream, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_table(batch)

    @property
    def _is_parquet(self) -> bool:
        return self.suffix == ".parquet"

    @property
    def _batch_rows(self) -> int:
        row_bytes = len(self.titles) * _VALUE_BYTES["parquet" if self._is_parquet else "text"] + _TEXT_BYTES
        ample = max(_BATCH_VALUES // len(self.titles), _LEAST_GROUP if self._is_parquet else 1)
        return max(min(self.room // row_bytes, ample, _LONGEST_GROUP, self.length), 1)

    def _writer(self, stream: Any, schema: Any) -> Any:
        if not self._is_parquet:
            options = arrow_csv.WriteOptions(delimiter="\t" if self.suffix == ".tsv" else ",")
            return arrow_csv.CSVWriter(stream, schema, write_options=options)
        if self.row_names is not None:
            schema = schema.with_metadata({"pandas": _as_pandas_index(schema.names[0])})
        # Names and measurements seldom repeat, and trying a dictionary on them doubles the time.
        repeats = not pa.types.is_floating(schema.types[-1])
        coded = schema.names[-len(self.titles) :] if repeats else False
        return pq.ParquetWriter(stream, schema, use_dictionary=coded, write_page_checksum=True)

    def _batches(self, panels: Iterable[Values]) -> Iterator[Any]:
        titles = list(self.titles) if self.row_names is None else [_key_title(self.titles), *self.titles]
        titles = titles if self._is_parquet else list(map(guarded, titles))
        start = 0
        for by_column in self._by_column(panels):
            flat, rows = by_column.ravel(), by_column.shape[1]
            cells = self._text(flat) if flat.dtype == object else pa.array(flat)
            columns = [cells.slice(first, rows) for first in range(0, len(flat), rows)]
            if self.row_names is not None:
                columns.insert(0, self._text(self.row_names[start : start + rows]))
            yield pa.Table.from_arrays(columns, titles)
            start += rows

    def _by_column(self, panels: Iterable[Values]) -> Iterator[Array]:
        """Batches of shape (columns, rows), each valid until the next."""
        batch, held, step = None, 0, max(_SLAB_VALUES // len(self.titles), 16)
        for panel in panels:
            if batch is None:
                batch = np.empty((len(self.titles), self._batch_rows), self._stored(panel.dtype))
            if not np.can_cast(panel.dtype, batch.dtype):
                raise ValueError(f"Cannot write {panel.dtype} below {batch.dtype}: give the labels one type.")
            is_sparse, done = scipy.sparse.issparse(panel), 0
            panel = panel.tocsr() if is_sparse else panel
            while done < panel.shape[0]:
                slab = panel[done : done + min(step, batch.shape[1] - held)]
                batch[:, held : held + slab.shape[0]] = (slab.toarray() if is_sparse else slab).T
                done, held = done + slab.shape[0], held + slab.shape[0]
                if held == batch.shape[1]:
                    yield batch
                    held = 0
        if batch is not None and held:
            yield batch[:, :held]

    def _stored(self, dtype: np.dtype) -> np.dtype:
        """Readers parse text as float64, so the shortest digits of a float32 would give another number."""
        if dtype.kind != "f":
            return dtype
        return np.promote_types(dtype, np.float32) if self._is_parquet else FLOAT64

    def _text(self, texts: Array) -> Any:
        cells = pa.array(texts, pa.string())
        return cells if self._is_parquet else guarded_cells(cells)


def write_records(stream: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    """A small table as Parquet. A column that mixes text with numbers, as a parameter may, becomes text."""
    columns = {title: [row[title] for row in rows] for title in (rows[0] if rows else ())}
    for title, cells in columns.items():
        if len(kinds := set(map(type, cells)) - {type(None)}) > 1 and kinds != {int, float}:
            columns[title] = list(map(str, cells))
    pq.write_table(pa.table(columns), stream, write_page_checksum=True)


def _key_title(titles: Sequence[str]) -> str:
    """One that no column has, and that readers take for identifiers."""
    title = "id"
    while title in titles:
        title = f"row_{title}"
    return title


def _as_pandas_index(title: str) -> str:
    column = {"name": title, "field_name": title, "pandas_type": "unicode", "numpy_type": "object"}
    return json.dumps(
        {"index_columns": [title], "column_indexes": [], "columns": [{**column, "metadata": None}]}
    )
