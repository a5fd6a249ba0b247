"""Make dosages count the same alleles as those of a model, or of another cohort."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array, exact_dtype
from dml.storage.block import Block
from dml.storage.naming.names import LazyNames, abridged


def variant_keys(X: Matrix, wanted: Array, wanted_alleles: Array | None) -> tuple[Array, Array]:
    """The names of the columns of `X`, and `wanted`, with the alleles added to those that repeat.

    The records of a split multi-allelic site share their name.
    """
    names = X.feature_names
    assert names is not None
    if wanted_alleles is None or (alleles := X.facts.alleles()) is None:
        return names, wanted
    if np.array_equal(names, wanted) and np.array_equal(alleles, wanted_alleles):
        return names, wanted
    repeated = {name for side in (names, wanted) for name, count in Counter(side).items() if count > 1}
    keys, wanted_keys = _keyed(names, alleles, repeated), _keyed(wanted, wanted_alleles, repeated)
    # An insertion and a deletion at one site can be each other's reverse, so equal alleles come first.
    needed, held = set(wanted_keys), set(keys)
    for column in np.flatnonzero(keys != names):
        reverse = f"{names[column]} {','.join(alleles[column].upper().split(',')[::-1])}"
        if keys[column] not in needed and reverse not in held:
            keys[column] = reverse
    return keys, wanted_keys


def _keyed(names: Array, alleles: Array, repeated: set[str]) -> Array:
    pairs = zip(names, alleles, strict=True)
    return np.array([f"{name} {text.upper()}" if name in repeated else name for name, text in pairs], object)


def with_alleles(X: Matrix, wanted: Array | None, owner: str) -> Matrix:
    """A view that counts the alleles that `owner` does, given the same variants in the same order."""
    if wanted is None or (alleles := X.facts.alleles()) is None or alleles is wanted:
        return X
    unequal = np.flatnonzero(alleles != wanted)
    signs = np.array([_orientation(alleles[column], wanted[column]) for column in unequal])
    if len(differing := unequal[signs == 0]):
        names = X.feature_names

        def show(column: int) -> str:
            name = f"column {column:,}" if names is None else repr(names[column])
            return f"{name} ({alleles[column]}, not {wanted[column]})"

        raise ValueError(
            f"{len(differing):,} variant(s) have other alleles than in {owner}: "
            f"{abridged(differing, 5, show)}. Put both on one reference and strand, or drop them from both."
        )
    if not (signs < 0).any():
        return X
    if X.facts.ploidy is None:
        raise ValueError(
            f"Alleles are the reverse of those in {owner}, but the data gives no ploidy to swap them by. "
            "If it is scaled, scale all cohorts with one fitted GenotypeScaler."
        )
    is_swapped = np.zeros(len(alleles), bool)
    is_swapped[unequal[signs < 0]] = True
    swapped = X.then(SwapAlleles(is_swapped, X.facts.ploidy), X.lazy_feature_names)
    return swapped.with_facts(replace(X.facts, alleles=LazyNames(wanted)))


def with_common_alleles(parts: Sequence[Matrix], titles: Sequence[str]) -> tuple[list[Matrix], LazyNames]:
    """Views that all count the alleles of the first part to list them, and those alleles."""
    views, known = [], None
    for part, title in zip(parts, titles, strict=True):
        views.append(with_alleles(part, known, f"the parts before {title}"))
        if (own := part.facts.alleles()) is None:
            continue
        known = own.copy() if known is None else known
        # A later part may be the first in which a site varies.
        for column in np.flatnonzero((own != known) & (own != "")):
            if not known[column] or ("," in own[column] and "," not in known[column]):
                listed = own[column].split(",")
                known[column] = ",".join(listed[:: _orientation(own[column], known[column])])
    return views, LazyNames(known)


def _orientation(found: str, wanted: str) -> int:
    """1 if both count the same alleles, -1 if each counts the other's reference, and 0 if they differ."""
    if not found or not wanted:
        return 1
    (reference, *counted), (their_reference, *theirs) = found.upper().split(","), wanted.upper().split(",")
    # A site that does not vary in a cohort may list no second allele.
    if reference == their_reference:
        return int(not counted or not theirs or set(counted) == set(theirs))
    is_reverse = set(counted) <= {their_reference} and set(theirs) <= {reference}
    return -1 if is_reverse and (counted or theirs) else 0


@dataclass(frozen=True, eq=False)
class SwapAlleles(Transform):
    """`ploidy - X` in the columns that are marked. NaN stays NaN."""

    is_swapped: Array
    ploidy: int

    def apply(self, block: Block) -> Block:
        values, marked = block.dense(exact_dtype(block.array.dtype)), self.is_swapped[block.columns]
        # A product and a sum vectorise, which a masked subtraction does not.
        swapped = values * np.where(marked, -1, 1).astype(values.dtype)
        swapped += (marked * self.ploidy).astype(values.dtype)
        return block.holding(swapped)

    def form(self, form: Form) -> Form:
        return Form(form.shape, exact_dtype(form.dtype))
