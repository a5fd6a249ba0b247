"""Tell a file's format from its name, and open it as bytes or text."""

import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import fsspec

from dml.storage.fs.extras import require
from dml.storage.fs.paths import FsPath, path_text, split_query
from dml.storage.fs.patterns import has_wildcard, matches_of
from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.remote import connect
from dml.storage.zarr.fingerprints import listed_stamp, local_stamp
from dml.storage.zarr.url_store import NODE_FILES

PLINK_SUFFIXES = ".pheno", ".phen", ".phe", ".covar", ".cov", ".psam", ".eigenvec"
DELTA_LOG = "_delta_log"
_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", *PLINK_SUFFIXES], "text"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "hdf5"),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "workbook"),
    ".h5ad": "h5ad",
    ".mtx": "mtx",
    ".npy": "npy",
}
_NAMED = [suffix[1:] for suffix, kind in _FORMATS.items() if kind != "workbook"]
# Others open these.
_NOT_FILES = ".zarr", ".vcz", ".zip", ".nc", ".nc4"
_COMPRESSIONS = {".gz": "gzip", ".bgz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip", ".zst": "zstd"}
# In a folder from 10x Genomics. GEO puts a prefix before the names of all three files.
MATRIX_NAME = re.compile(r"(.*)matrix\.mtx(\.(gz|bgz|bz2|xz|zip|zst))?")
_DAMAGE = EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile


@dataclass(frozen=True, repr=False)
class DataFile(FsPath):
    """A file of a known format. `member` is what followed its name in the path: a column or a dataset."""

    format: str
    compression: str | None = None
    member: str | None = None
    # What told the format, such as ".tsv".
    suffix: str = ""

    @property
    def is_table(self) -> bool:
        return self.format in ("text", "parquet")

    def is_same(self, other: "DataFile") -> bool:
        places = {os.path.realpath(file.path) if file.is_local else str(file) for file in (self, other)}
        return len(places) == 1

    def stamp(self, wait: bool = False) -> str | None:
        """Changes when the content does. None if the server gives no time or ETag. See `local_stamp`."""
        if self.is_local:
            return local_stamp(self.path, wait)
        self.fs.invalidate_cache()
        is_folder = self.fs.isdir(self.path)
        return listed_stamp(
            self.fs.find(self.path, detail=True) if is_folder else {"": self.fs.info(self.path)}
        )

    def local_path(self) -> str:
        if not self.is_local:
            raise ValueError(f"{self} must be on a local or mounted disk. Download it first.")
        return self.path

    @contextmanager
    def text(self, encoding: str | None = None) -> Iterator[io.TextIOWrapper]:
        """Decompressed, with every line ending in a newline alone."""
        with ExitStack() as stack:
            stream = stack.enter_context(self.fs.open(self.path, "rb"))
            try:
                yield stack.enter_context(io.TextIOWrapper(self._unpacked(stream), encoding or "utf-8-sig"))
            except UnicodeError as error:
                raise ValueError(
                    f"{self} is not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}). Save "
                    "it as UTF-8, or give its encoding (--encoding), such as cp1252 or utf-16."
                ) from None
            except LookupError as error:
                if type(error) is not LookupError:
                    raise
                raise ValueError(f"There is no text encoding {encoding!r}.") from None
            except _DAMAGE as error:
                raise OSError(f"Cannot read {self}: {without_secrets(str(error))}") from None

    def _unpacked(self, stream: Any) -> Any:
        if self.compression == "zstd":
            return require("pyarrow", "Reading .zst").CompressedInputStream(stream, "zstd")
        if self.compression != "zip":
            return (
                fsspec.compression.compr[self.compression](stream, mode="rb") if self.compression else stream
            )
        archive = zipfile.ZipFile(stream)
        names = [name for name in archive.namelist() if name[-1] != "/" and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise ValueError(f"{self} holds {len(names)} files, not one. Unpack it first.")
        return archive.open(names[0])


def find_file(
    source: Any, storage_options: Mapping[str, Any] | None = None, format: str | None = None
) -> DataFile | None:
    """The file that a path or URL names or leads into; None for Zarr, a pattern and what is no path.

    `format` is a suffix without its dot, to use in place of the file's own.
    """
    if format is not None and format not in _NAMED:
        raise ValueError(f"format must be one of {', '.join(_NAMED)}, not {format!r}.")
    if not isinstance(source, str | os.PathLike):
        return None
    text = path_text(source)
    is_url = "://" in text
    path, query = split_query(text)
    parts = (path if is_url else path.replace(os.sep, "/")).split("/")
    options = storage_options or getattr(source, "storage_options", {})

    def file_at(end: int, suffix: str) -> DataFile:
        fs, found = connect("/".join(parts[: end + 1]) + query, options, is_folder=False)
        compression = _COMPRESSIONS.get(os.path.splitext(parts[end].lower())[1])
        return DataFile(fs, found, _FORMATS[suffix], compression, "/".join(parts[end + 1 :]) or None, suffix)

    ends = [end for end in range(2 if is_url else 0, len(parts)) if parts[end]]
    if format is not None:
        for file in (file_at(end, f".{format}") for end in reversed(ends)):
            if file.fs.isfile(file.path) or (
                format in ("parquet", "pq") and _holds_parquet(file, named=True)
            ):
                return _supported(file)
        if has_wildcard(path):
            return None
        raise FileNotFoundError(f"No such {format} file: {without_secrets(text)}")
    for end in ends[is_url:]:
        stem, suffix = os.path.splitext(parts[end].lower())
        suffix = os.path.splitext(stem)[1] if suffix in _COMPRESSIONS else suffix
        if suffix not in _FORMATS:
            continue
        file = file_at(end, suffix)
        if file.fs.isfile(file.path) or (file.format == "parquet" and _is_parquet_folder(file)):
            return _supported(file)
        if not file.exists():
            if has_wildcard("/".join(parts[3 * is_url : end + 1])):
                return None
            raise FileNotFoundError(f"No such file or directory: {file}")
    if _is_tenx_folder(text):
        return DataFile(*connect(text, {}, is_folder=True), "10x")
    # A web server lists no folders.
    if (
        (text.startswith("http") and is_url)
        or "::" in text
        or any(p.lower().endswith(_NOT_FILES) for p in parts)
    ):
        return None
    # The last part may be a column.
    for file in (file_at(end, ".parquet") for end in ends[:-3:-1]):
        if file.is_local and os.path.isfile(file.path):
            return _refuse_unknown(file)
        with suppress(PermissionError):
            if file.fs.isdir(file.path):
                return file if _holds_parquet(file) else None
    return None


def first_file(
    source: Any, storage_options: Mapping[str, Any] | None = None, format: str | None = None
) -> DataFile | None:
    """As `find_file`, but for a pattern its first match, which shows what kind the others are."""
    file = find_file(source, storage_options, format)
    if file is None and (matches := matches_of(source, storage_options)):
        return find_file(next(iter(matches.values())), storage_options, format)
    return file


def _refuse_unknown(file: DataFile) -> Any:
    if file.name in NODE_FILES or zipfile.is_zipfile(file.path):
        return None
    raise ValueError(
        f"{file} is not a Zarr store, and its name shows no other format. dml reads NetCDF (nc), folders of "
        f"Parquet or from 10x Genomics, and files that end in {', '.join(_NAMED)}. If it is one of the last, "
        "say which with format (--format); skip_lines and comment leave out lines of text."
    )


def is_hidden(name: str) -> bool:
    """Whether a name in a Parquet folder is a marker or a note. A partition may start with _."""
    return name.startswith((".", "README")) or (name.startswith("_") and "=" not in name)


def _holds_parquet(folder: DataFile, named: bool = False) -> bool:
    """A folder that a column follows may just hold a mistyped name, so it must hold nothing else."""
    # A Zarr array may have millions of files to list.
    if not folder.fs.isdir(folder.path) or any(folder.fs.isfile((folder / n).path) for n in NODE_FILES):
        return False
    names = [name for name in folder.names() if name == DELTA_LOG or not is_hidden(name)]
    parts = [name for name in names if re.fullmatch(rf"(?i).*\.(parquet|pq)|[^=]+=.*|{DELTA_LOG}", name)]
    if folder.member is None:
        return named or bool(parts)
    return bool(parts) and parts == names


def _is_tenx_folder(path: str) -> bool:
    # A Zarr array may have millions of files to list.
    if not os.path.isdir(path) or any(os.path.exists(f"{path}/{name}") for name in ("zarr.json", ".zarray")):
        return False
    return any(MATRIX_NAME.fullmatch(name) and name[0] != "." for name in os.listdir(path))


def _is_parquet_folder(file: DataFile) -> bool:
    return file.fs.isdir(file.path) and not (file.member and (file / file.member).exists())


def _supported(file: DataFile) -> DataFile:
    if file.format == "workbook":
        raise ValueError(f"{file} is a workbook, which dml does not read. Save the sheet as CSV.")
    if file.compression and file.format not in ("text", "mtx"):
        raise ValueError(f"{file} must be decompressed first: its format is not read from start to end.")
    return file
