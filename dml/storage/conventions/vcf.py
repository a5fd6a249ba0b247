"""VCF Zarr: genotype calls as dosages, with the names of samples and variants."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import zarr

from dml.numerics.arrays import FLOAT32, Array, Values
from dml.numerics.dosages import count_alternates
from dml.storage.conventions.anndata import read_column
from dml.storage.conventions.xarray import dimension_names
from dml.storage.derived.wrappers import Transposed, Wrapper, held_bytes
from dml.storage.encoding import Encoding
from dml.storage.naming.facts import NO_FACTS, Facts
from dml.storage.naming.names import LazyNames, as_names
from dml.storage.source import Reading, Source, Tile
from dml.storage.zarr.array import ZarrSource, refuses_absent
from dml.storage.zarr.location import Node, ZarrPath

GENOTYPES = "call_genotype"
# In a field of integers: missing, and padding. Those of floats are NaN.
MARKERS = -1, -2


def is_genotypes(place: ZarrPath, node: Node | None) -> bool:
    return isinstance(node, zarr.Array) and node.ndim == 3 and str(place).endswith(GENOTYPES)


def is_call_field(place: ZarrPath, array: "zarr.Array[Any]") -> bool:
    """Whether it holds a value, or several, for each variant and sample."""
    if array.ndim < 2 or not _name(place).startswith("call_"):
        return False
    dimensions = dimension_names(array)
    if any(dimensions):
        return dimensions[:2] == ["variants", "samples"]
    return (root := place.parent()) is not None and root.child(GENOTYPES).node_if_allowed() is not None


def _name(place: ZarrPath) -> str:
    return str(place).replace("\\", "/").rpartition("/")[2]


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
            (alleles,) = self.inner.load([tile], reading)
            count_alternates(np.require(alleles, requirements=["C", "A", "W"]).ravel(), self._ploidy, out)
        return [out.reshape(heights[i], widths[j]) for (i, j), out in zip(tiles, outs, strict=True)]


def dosage_source(place: ZarrPath, array: "zarr.Array[Any]") -> Source:
    """Samples by variants, in float32."""
    ploidy = array.shape[2]
    if array.dtype.kind != "i" or not ploidy:
        raise ValueError(f"{place} must hold signed allele indices, of shape (variants, samples, ploidy).")
    calls = ZarrSource(place, array, 0, refuses_absent(place, array, Encoding((-1,))))
    if (calls.edges[1] % ploidy).any():
        raise ValueError(f"{place} has chunks of one sample and part of a call. Store it with whole calls.")
    return Transposed(_Dosages(calls, ploidy))


def vcf_names(place: ZarrPath, shape: tuple[int, int]) -> list[Callable[[], Any]]:
    """Loaders of the names of the samples and of the variants, for the field at `place`."""
    root = place.parent() or place
    return [partial(_sample_names, root, shape[0]), partial(_variant_names, root, shape[1])]


def vcf_facts(place: ZarrPath, array: "zarr.Array[Any]") -> Facts:
    """Those of the field at `place`, if it gives a dosage for each variant."""
    root = place.parent() or place
    if is_genotypes(place, array):
        calls: Node | None = array
    elif _name(place) == "call_DS" and array.shape[2:] in ((), (1,)):
        calls = root.child(GENOTYPES).node()
    else:
        return NO_FACTS
    # Imputation programs that write no calls are for diploids.
    ploidy = calls.shape[-1] if isinstance(calls, zarr.Array) else 2
    return Facts(ploidy=ploidy, alleles=LazyNames(partial(_alleles, root, array.shape[0])))


def _alleles(root: ZarrPath, length: int) -> Array | None:
    if (stored := _field(root, "variant_allele")) is None:
        return None
    if stored.ndim != 2 or len(stored) != length:
        raise ValueError(
            f"{root}/variant_allele has shape {stored.shape}, but there are {length:,} variants."
        )
    texts, *others = map(as_names, stored.T)
    for alleles in others:
        given = (alleles != "") & (alleles != ".")
        texts[given] += "," + alleles[given]
    # Few of them differ, so sharing them saves most of their memory.
    return np.array([sys.intern("" if text == "." else text) for text in texts], object)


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
    contigs, positions = _contigs(root, length), _field(root, "variant_position", length)
    if contigs is None or positions is None:
        return None if ids is None else names
    labels = _field(root, "contig_id")
    contigs = as_names(contigs[unnamed]) if labels is None else as_names(labels)[contigs[unnamed]]
    names[unnamed] = contigs + ":" + as_names(positions[unnamed])
    return names


def _contigs(root: ZarrPath, length: int) -> Array | None:
    try:
        return _field(root, "variant_contig", length)
    except FileNotFoundError:
        # bio2zarr stores no chunk for the first contig, but its index counts the variants of each in turn.
        index = _field(root, "region_index")
        if index is None or index.shape[1:] != (6,) or index[:, 5].sum() != length:
            raise
        return np.repeat(index[:, 1], index[:, 5])


def _field(root: ZarrPath, name: str, length: int | None = None) -> Array | None:
    place = root.child(name)
    if not isinstance(node := place.node(), zarr.Array):
        return None
    if length is not None and node.shape != (length,):
        raise ValueError(f"{place} has shape {node.shape}, but the calls need ({length},).")
    return read_column(place, node)
