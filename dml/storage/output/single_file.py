"""An output that is one file, all or nothing: it is finished in a work folder, and then takes its place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from dml.storage.fs.paths import FsPath
from dml.storage.fs.whole_files import move_file
from dml.storage.output.discarding import discard
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import work_folder
from dml.storage.output.targets import check_table_target

# The name of the file in its work folder.
CONTENT = "content"


@contextmanager
def publish_table(place: FsPath, *, overwrite: bool, inputs: Iterable[str]) -> Iterator[Draft]:
    """Lend a draft, whose file `CONTENT` becomes `place` if the block ends well."""
    check_table_target(place, overwrite=overwrite, inputs=inputs)
    work = work_folder(place)
    try:
        work.create()
        yield Draft(work)
        move_file(work.root / CONTENT, place, overwrite=overwrite)
    finally:
        with suppress(OSError):
            discard(work.root)
