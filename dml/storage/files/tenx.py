"""Counts from 10x Genomics' Cell Ranger, as an .h5 file or as text files, in AnnData's layout."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.files.data_file import MATRIX_NAME, DataFile, find_file
from dml.storage.files.tables import TableOptions, listing
from dml.storage.naming.names import as_names
from dml.storage.output.anndata_writing import CHUNK_ENTRIES, describe_frame, write_column, write_sparse
from dml.storage.output.drafts import Draft

_GENES = "Gene Expression"
_COUNTS = "barcodes", "data", "indices", "indptr", "shape"
# The columns of `var` have the names that scanpy gives them.
_RENAMED = {"id": "gene_ids", "feature_type": "feature_types"}
_TEXT_COLUMNS = "gene_ids", "name", "feature_types", "chrom", "start", "end"


class Features(NamedTuple):
    names: Array | None
    # The columns of `var`.
    columns: dict[str, Array]


def write_counts(
    file: DataFile,
    draft: Draft,
    panels: Iterable[Values],
    shape: tuple[int, int],
    dtype: np.dtype,
    barcodes: Array | None,
    features: Features,
    options: TableOptions,
    cells_in_rows: bool = True,
) -> None:
    """Keep the features that `options` choose. `panels` and `shape` have cells in rows."""
    kept = np.flatnonzero(_chosen(file, features, shape[1], options))
    if len(kept) < shape[1]:
        panels = (panel[:, kept] for panel in panels)
    names = [barcodes, None if features.names is None else features.names[kept]]
    shape = shape[0], len(kept)
    if cells_in_rows:
        write_sparse(draft, panels, "csr", shape, dtype, names)
    else:
        write_sparse(draft, (panel.T for panel in panels), "csc", shape[::-1], dtype, names[::-1])
    table = draft / ("var" if cells_in_rows else "obs")
    for name, values in features.columns.items():
        write_column(table / name, values[kept])
    describe_frame(table, list(features.columns))


def _chosen(file: DataFile, features: Features, count: int, options: TableOptions) -> Array:
    types = features.columns.get("feature_types", np.full(count, _GENES, object))
    present, wanted = Counter(types), options.feature_types
    if isinstance(wanted, str):
        wanted = [wanted]
    if "all" in wanted or (not wanted and len(present) == 1):
        wanted = list(present)
    for kind in [kind for kind in wanted or [_GENES] if kind not in present]:
        raise ValueError(
            f"{file} has no features of the type {kind!r}. Choose with feature_types (--feature-type) "
            f"from: {listing([*present, 'all'])}."
        )
    chosen = np.isin(types, wanted or [_GENES])
    if not wanted:
        others = ", ".join(f"{number:,} of {kind!r}" for kind, number in present.items() if kind != _GENES)
        warnings.warn(
            f"{file}: only genes are read, which leaves out {others}. Choose with feature_types "
            "(--feature-type), which may be 'all'.",
            stacklevel=2,
        )
    if options.genome is None:
        return chosen
    genomes = features.columns.get("genome", np.full(count, "", object))
    if options.genome not in genomes[chosen]:
        raise _choose_genome(file, [name for name in dict.fromkeys(genomes[chosen]) if name], options.genome)
    # Antibodies and guides belong to no genome.
    return chosen & np.isin(genomes, [options.genome, ""])


def _choose_genome(file: DataFile, genomes: list[str], asked: str | None) -> ValueError:
    problem = "holds several genomes" if asked is None else f"has no genome {asked!r}"
    return ValueError(f"{file} {problem}. Choose with genome (--genome) from: {listing(genomes) or 'none'}.")


def count_groups(opened: Any) -> list[str]:
    """The groups of an HDF5 file that hold counts: "matrix", or before Cell Ranger 3 one for each genome."""
    return [
        name
        for name in opened
        if all(f"{name}/{member}" in opened for member in _COUNTS)
        and (f"{name}/features/name" in opened or f"{name}/gene_names" in opened)
    ]


def write_h5_counts(file: DataFile, opened: Any, draft: Draft, options: TableOptions) -> None:
    groups = count_groups(opened)
    name = "matrix" if "matrix" in groups else options.genome or (groups[0] if len(groups) == 1 else None)
    if name not in groups:
        raise _choose_genome(file, groups, name)
    group = opened[name]
    genes, cells = group["shape"][()].tolist()
    if "features" in group:
        columns = {
            _RENAMED.get(key, key): as_names(node[()]) if node.dtype.kind in "OS" else node[()]
            for key, node in group["features"].items()
            if getattr(node, "shape", None) == (genes,) and not key.startswith("_")
        }
    else:
        columns = {"gene_ids": as_names(group["genes"][()]), "name": as_names(group["gene_names"][()])}
        columns["genome"] = np.full(genes, name, object)
    barcodes, names = as_names(group["barcodes"][()]), columns.pop("name", np.empty(0))
    if (len(barcodes), len(group["indptr"]) - 1, len(names)) != (cells, cells, genes):
        raise ValueError(
            f"{file}: the members of {name!r} do not fit {genes:,} features and {cells:,} cells."
        )
    panels, dtype = _panels(group, genes), group["data"].dtype
    write_counts(file, draft, panels, (cells, genes), dtype, barcodes, Features(names, columns), options)


def _panels(group: Any, genes: int) -> Iterator[Values]:
    """The file has a column for each cell, which is a row of the result."""
    starts = group["indptr"][()].astype(np.int64)
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], CHUNK_ENTRIES))
    for first, last in pairwise(np.unique([0, *cuts, len(starts) - 1]).tolist()):
        entries = slice(starts[first], starts[last])
        parts = group["data"][entries], group["indices"][entries], starts[first : last + 1] - starts[first]
        yield scipy.sparse.csr_array(parts, shape=(last - first, genes))


def matrix_in(folder: DataFile) -> DataFile:
    """The matrix.mtx of a folder, which must have its names beside it."""
    # macOS leaves a hidden twin of each file in an archive.
    names = sorted(name for name in folder.names() if MATRIX_NAME.fullmatch(name) and name[0] != ".")
    if len(names) > 1:
        raise ValueError(
            f"{folder} holds several matrices: {listing(names)}. Give the path of one, with transpose "
            "(--transpose) to have its cells in rows."
        )
    matrix = _sibling(folder, (folder / names[0]).path)
    for stems in ("barcodes",), ("features", "genes"):
        if _beside(matrix, stems) is None:
            raise FileNotFoundError(
                f"{folder} has {names[0]}, but no {' or '.join(f'{stem}.tsv' for stem in stems)} with the "
                "same prefix. To read the matrix as it is, give its own path."
            )
    return matrix


def names_beside(matrix: DataFile, shape: tuple[int, int]) -> tuple[Features, Array | None]:
    """The features that are the rows of a matrix.mtx, and the barcodes that are its columns."""
    features = _columns(_beside(matrix, ("features", "genes")), matrix, shape[0], "rows")
    barcodes = _columns(_beside(matrix, ("barcodes",)), matrix, shape[1], "columns")
    titles = [*_TEXT_COLUMNS, *(f"column_{n + 1}" for n in range(len(_TEXT_COLUMNS), len(features)))]
    columns = dict(zip(titles if len(features) > 1 else ["name"], features, strict=False))
    for row, kind in enumerate(columns.get("feature_types", ())):
        if kind.lower().split() == _GENES.lower().split():
            columns["feature_types"][row] = _GENES
    return Features(columns.pop("name", None), columns), barcodes[0] if barcodes else None


def _beside(matrix: DataFile, stems: tuple[str, ...]) -> DataFile | None:
    if not (prefix := MATRIX_NAME.fullmatch(matrix.path)):
        return None
    paths = (f"{prefix[1]}{stem}.tsv{end}" for stem in stems for end in (".gz", ""))
    return next((_sibling(matrix, path) for path in paths if matrix.fs.isfile(path)), None)


def _sibling(file: DataFile, path: str) -> DataFile:
    found = find_file(file.fs.unstrip_protocol(path), file.fs.storage_options)
    assert found is not None
    return found


def _columns(file: DataFile | None, matrix: DataFile, length: int, side: str) -> list[Array]:
    if file is None:
        return []
    with file.text() as stream:
        lines = ([cell.strip() for cell in cells] for cells in csv.reader(stream, delimiter="\t"))
        rows = [cells for cells in lines if any(cells)]
    if len(rows) != length:
        raise ValueError(
            f"{file} has {len(rows):,} lines, but {matrix} has {length:,} {side}. It must have a line for "
            "each, and no header."
        )
    if side == "rows" and re.search("[,;| ]", rows[0][0]) and not any(rows[0][1:]):
        raise ValueError(f"{file}: columns must be separated by tabs, but it starts {rows[0][0][:60]!r}.")
    columns = (np.array(column, object) for column in zip_longest(*rows, fillvalue=""))
    return [column for column in columns if any(column)]
