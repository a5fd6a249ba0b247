"""What each way of opening gives: a source with its names."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dml.storage.derived.watched import Watched
from dml.storage.derived.wrappers import Decoded, Transposed
from dml.storage.encoding import Encoding
from dml.storage.naming.facts import NO_FACTS, Facts
from dml.storage.naming.names import Names
from dml.storage.source import Source
from dml.storage.versions import Version


class Opened(NamedTuple):
    source: Source
    row_names: Names = None
    feature_names: Names = None
    # Gives a DataArray with the coordinates, if the data has labelled dimensions.
    labelled: Callable[[], Any] | None = None
    facts: Facts = NO_FACTS

    def transposed(self) -> "Opened":
        return Opened(
            Transposed(self.source), self.feature_names, self.row_names, facts=self.facts.transposed()
        )

    def with_rows(self, axis: int) -> "Opened":
        return self.transposed() if axis else self

    def watched(self, version: Version) -> "Opened":
        return self._replace(source=Watched(self.source, version))

    def decoded(self, encoding: Encoding) -> "Opened":
        return self._replace(source=Decoded(self.source, encoding)) if encoding.changes_values else self
