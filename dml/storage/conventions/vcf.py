"""VCF Zarr: genotype calls as dosages, with the names of samples and variants."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import zarr

from dml.numerics.arrays import FLOAT32, Array, Values
from dml.numerics.dosages import count_alternates
from dml.storage.conventions.anndata import read_column
from dml.storage.names import as_names
from dml.storage.source import Reading, Source, Tile
from dml.storage.wrappers import Transposed, Wrapper, held_bytes
from dml.storage.zarr.array import ZarrSource
from dml.storage.zarr.location import Node, ZarrPath

GENOTYPES = "call_genotype"


def is_genotypes(place: ZarrPath, node: Node | None) -> bool:
    return isinstance(node, zarr.Array) and node.ndim == 3 and str(place).endswith(GENOTYPES)


class _Dosages(Wrapper):
    """Counts of alternate alleles. `inner` has a row for each variant and `ploidy` columns a sample."""

    def __init__(self, inner: Source, ploidy: int) -> None:
        self._ploidy = ploidy
        super().__init__(inner)

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        self.edges = inner.edges[0], inner.edges[1] // self._ploidy
        self.dtype, self.stored_ndim = FLOAT32, 2
        self.load_overhead += held_bytes(inner)

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        heights, widths = map(np.diff, self.edges)
        ends = np.cumsum([heights[i] * widths[j] for i, j in tiles])
        outs = np.split(reading.workspace.array("dosages", (int(ends[-1]),), FLOAT32), ends[:-1])
        # One tile at a time, so that the calls of a whole panel are never held beside its dosages.
        for tile, out in zip(tiles, outs, strict=True):
            (alleles,) = self._load_inner([tile], reading)
            count_alternates(np.require(alleles, requirements=["C", "A", "W"]).ravel(), self._ploidy, out)
        return [out.reshape(heights[i], widths[j]) for (i, j), out in zip(tiles, outs, strict=True)]


def dosage_source(place: ZarrPath, array: "zarr.Array[Any]", absent_chunks: str) -> Source:
    """Samples by variants, in float32."""
    ploidy = array.shape[2]
    if array.dtype.kind != "i" or not ploidy:
        raise ValueError(f"{place} must hold signed allele indices, of shape (variants, samples, ploidy).")
    calls = ZarrSource(place, array, 0, absent_chunks == "raise")
    if (calls.edges[1] % ploidy).any():
        raise ValueError(f"{place} has chunks of one sample and part of a call. Store it with whole calls.")
    return Transposed(_Dosages(calls, ploidy))


def vcf_names(place: ZarrPath, shape: tuple[int, int]) -> list[Callable[[], Any]]:
    """Loaders of the names of the samples and of the variants, for the genotypes at `place`."""
    root = place.parent() or place
    return [partial(_sample_names, root, shape[0]), partial(_variant_names, root, shape[1])]


def _sample_names(root: ZarrPath, length: int) -> Array | None:
    ids = _field(root, "sample_id", length)
    return None if ids is None else as_names(ids)


def _variant_names(root: ZarrPath, length: int) -> Array | None:
    """The ID, or "contig:position" where there is none."""
    ids = _field(root, "variant_id", length)
    names = np.full(length, ".", object) if ids is None else as_names(ids)
    unnamed = np.flatnonzero((names == ".") | (names == ""))
    if not len(unnamed):
        return names
    contigs, positions = (_field(root, f"variant_{name}", length) for name in ("contig", "position"))
    if contigs is None or positions is None:
        return None if ids is None else names
    labels = _field(root, "contig_id")
    contigs = as_names(contigs[unnamed]) if labels is None else as_names(labels)[contigs[unnamed]]
    names[unnamed] = contigs + ":" + as_names(positions[unnamed])
    return names


def _field(root: ZarrPath, name: str, length: int | None = None) -> Array | None:
    place = root.child(name)
    if not isinstance(node := place.node(), zarr.Array):
        return None
    if length is not None and node.shape != (length,):
        raise ValueError(f"{place} has shape {node.shape}, but {GENOTYPES} needs ({length},).")
    return read_column(place, node)
