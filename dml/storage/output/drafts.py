"""Where the files of an unfinished output are put."""

from dataclasses import dataclass, field
from typing import Any

from dml.storage.fs.shared_folder import SharedFolder


@dataclass(frozen=True)
class Draft:
    """A place inside an unfinished output. `draft / name` is a place inside that."""

    folder: SharedFolder
    prefix: str = ""
    # Metadata by key, held back until everything else is written. Shared by all places of one output.
    documents: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __truediv__(self, name: str) -> "Draft":
        return Draft(self.folder, f"{self.prefix}{name}/", self.documents)

    def put(self, name: str, content: bytes) -> None:
        self.folder.put(self.prefix + name, content)

    def describe(self, name: str, document: dict[str, Any]) -> None:
        """Have a metadata file written when the output is published."""
        self.documents[self.prefix + name] = document
