"""The conventions of PLINK's phenotype and covariate tables."""

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files.cells import MISSING, is_in, is_number, matches
from dml.storage.files.data_file import PLINK_SUFFIXES

MISSING_NUMBER = -9
MISSING_LABELS = ["-9", "NONE"]
# They identify a sample's family, specimen and parents.
PEDIGREE = ("FID", "IID", "SID", "PAT", "MAT")


def is_header(titles: list[str], line: str) -> bool:
    """Any table may start with IID, so only the # before it shows that the table is PLINK's."""
    titles = [title.removeprefix("#") for title in titles[:2]]
    return titles == ["FID", "IID"] or (titles[:1] == ["IID"] and line.lstrip('"').startswith("#"))


def implied_header(first_row: list[str], suffix: str) -> list[str] | None:
    """The titles that PLINK gives to a file that has none."""
    ids, values = first_row[:2], first_row[2:]
    if suffix not in PLINK_SUFFIXES or not values or "IID" in ids or matches(ids, r"-?\d*\.\d+(e.*)?").any():
        return None
    if not (is_number(values) | is_in(values, MISSING)).all():
        return None
    return ["FID", "IID", *(f"PHENO{number + 1}" for number in range(len(values)))]


def decoded(values: Array, may_be_status: bool) -> Array:
    """NaN for -9. Controls (1) and cases (2) become 0 and 1, and beside them 0 is missing too.

    A column without a 2 stays as it is: other programs write 0 and 1 under the same header.
    """
    missing = np.isnan(values) | (values == MISSING_NUMBER)
    if may_be_status and (values == 2).any() and np.isin(values[~missing], (0, 1, 2)).all():
        values, missing = values - 1, missing | (values == 0)
    return np.where(missing, np.nan, values) if missing.any() else values
