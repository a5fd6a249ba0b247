"""Where a Zarr store keeps the facts of its matrix."""

from functools import partial
from typing import Any

import zarr

from dml.numerics.arrays import Array
from dml.storage.conventions.anndata import is_logged, read_column
from dml.storage.conventions.vcf import is_call_field, is_genotypes, vcf_facts
from dml.storage.naming.facts import Facts
from dml.storage.naming.names import LazyNames
from dml.storage.zarr.location import Node, ZarrPath

# The vector beside a matrix that dml wrote.
ALLELES = "alleles"
_ATTRIBUTE = "dml_facts"


def stored_facts(place: ZarrPath, node: Node) -> Facts:
    """Those of what `find_matrix` found, with samples in rows."""
    if isinstance(node, zarr.Array) and (is_genotypes(place, node) or is_call_field(place, node)):
        return vcf_facts(place, node)
    noted = node.attrs.get(_ATTRIBUTE)
    if not isinstance(noted, dict):
        return Facts(is_logged=is_logged(place))
    alleles = partial(_alleles, (place.parent() or place).child(ALLELES)) if noted.get(ALLELES) else None
    return Facts(bool(noted.get("is_logged")), noted.get("ploidy"), LazyNames(alleles))


def fact_attributes(facts: Facts) -> dict[str, Any]:
    """For a dense matrix that dml writes. Its alleles, if it has any, go beside it."""
    has_alleles = facts.alleles() is not None
    noted = {"is_logged": facts.is_logged, "ploidy": facts.ploidy, ALLELES: has_alleles}
    # To xarray, the alleles are then a coordinate, and the matrix stays the only variable.
    return ({_ATTRIBUTE: noted} if any(noted.values()) else {}) | (
        {"coordinates": ALLELES} if has_alleles else {}
    )


def _alleles(place: ZarrPath) -> Array:
    if (node := place.node()) is None:
        raise FileNotFoundError(f"The alleles at {place} are gone. Restore them, or write the store again.")
    return read_column(place, node)
