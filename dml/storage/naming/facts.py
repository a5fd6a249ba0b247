"""What a store says of its values, beyond their names."""

from dataclasses import dataclass, field, replace

from dml.numerics.arrays import Array
from dml.storage.naming.names import LazyNames


@dataclass(frozen=True)
class Facts:
    """A reader gives them. They outlive selections, and the transforms that say so in `Transform.facts`."""

    # The values are logarithms of counts.
    is_logged: bool = False
    # The values are dosages, from 0 to this.
    ploidy: int | None = None
    # For each column a text such as "A,G": the reference, then the alleles that are counted. Or "".
    alleles: LazyNames = field(default_factory=LazyNames)

    def of_columns(self, columns: Array) -> "Facts":
        return replace(self, alleles=self.alleles.taken(columns))

    def transposed(self) -> "Facts":
        return replace(self, alleles=LazyNames())


NO_FACTS = Facts()
