import gzip
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dml
from dml.cli import main

COUNTS = np.random.default_rng(0).poisson(1, (7, 5))
CELLS = [f"{base * 4}-1" for base in "ACGTNRY"]
IDS, NAMES = [f"ENSG{number}" for number in range(5)], ["CD4", "CD3_Ab", "LTB", "NA", "guide"]
TYPES = ["Gene Expression", "Antibody Capture", "Gene Expression", "Gene Expression", "CRISPR Guide Capture"]
GENES = [0, 2, 3]

pytestmark = pytest.mark.filterwarnings("ignore:.*only genes are read", "ignore:Import from")


def write_h5(path, group="matrix", counts=COUNTS, genomes=("hg", "", "hg", "mm", "")):
    stored = scipy.sparse.csc_array(counts.T)
    members = {name: getattr(stored, name) for name in ("data", "indices", "indptr", "shape")}
    texts = {"genes": IDS, "gene_names": NAMES}
    if group == "matrix":
        columns = {"id": IDS, "name": NAMES, "feature_type": TYPES, "genome": genomes}
        texts = {
            f"features/{name}": values for name, values in (columns | {"_all_tag_keys": ["genome"]}).items()
        }
    with h5py.File(path, "a") as file:
        for name, values in members.items():
            file[f"{group}/{name}"] = values
        for name, values in (texts | {"barcodes": CELLS}).items():
            file[f"{group}/{name}"] = np.array(values, "S")
    return path


def write_folder(prefix="", is_old=False, ending="\n"):
    """Cell Ranger compresses its files, and has types of feature, from version 3 on."""
    Path("counts").mkdir(exist_ok=True)
    scipy.io.mmwrite("m.mtx", scipy.sparse.coo_array(COUNTS.T))
    features = zip(IDS, NAMES, *[TYPES] * (not is_old), strict=True)
    files = {
        "matrix.mtx": Path("m.mtx").read_text().splitlines(),
        "genes.tsv" if is_old else "features.tsv": map("\t".join, features),
        "barcodes.tsv": CELLS,
    }
    for name, lines in files.items():
        text = "".join(line + ending for line in lines).encode()
        Path("counts", prefix + name + ".gz" * (not is_old)).write_bytes(
            text if is_old else gzip.compress(text)
        )
    return "counts"


def assert_same(source, expected, **options):
    dml.convert(source, "copy.zarr", overwrite=True, **options)
    found = anndata.read_zarr("copy.zarr")
    assert_array_equal(found.X.toarray(), expected.X.toarray())
    # Some versions of scanpy take the gene "NA" for a missing name.
    assert (list(found.obs_names), list(found.var_names)) == (CELLS, list(expected.var_names.fillna("NA")))
    for column in expected.var:
        assert list(found.var[column]) == list(expected.var[column])


def test_every_layout_matches_scanpy():
    import scanpy

    assert_same(write_h5("new.h5"), scanpy.read_10x_h5("new.h5"))
    assert_same("new.h5", scanpy.read_10x_h5("new.h5", gex_only=False), feature_types="all")
    assert_same("new.h5", scanpy.read_10x_h5("new.h5", genome="mm"), genome="mm")
    assert_same(write_h5("old.h5", "GRCh38"), scanpy.read_10x_h5("old.h5"))
    assert_same(write_folder("GSM1_"), scanpy.read_10x_mtx("counts", prefix="GSM1_"))
    for file in Path("counts").iterdir():
        file.unlink()
    assert_same(write_folder(is_old=True), scanpy.read_10x_mtx("counts"))


@pytest.mark.parametrize("write", [write_folder, lambda: write_h5("m.h5")])
def test_other_features_are_left_out_aloud_or_chosen(write, read):
    source = write()
    with pytest.warns(UserWarning, match="1 of 'Antibody Capture', 1 of 'CRISPR Guide Capture'"):
        assert_array_equal(read(source)[0], COUNTS[:, GENES])
    values, *names = read(source, feature_types=["Antibody Capture"], transpose=True)
    assert (values.tolist(), names) == ([COUNTS[:, 1].tolist()], [["CD3_Ab"], CELLS])
    with pytest.raises(ValueError, match=r"no features of the type 'Peaks'.*'Antibody Capture'"):
        dml.open(source, feature_types="Peaks")
    result = CliRunner().invoke(main, ["convert", source, "-o", "all.zarr", "--feature-type", "all"])
    assert result.exit_code == 0, result.output
    assert_array_equal(read("all.zarr")[0], COUNTS)


def test_several_genomes_get_a_question(read):
    write_h5(write_h5("m.h5", "hg19"), "mm10", 2 * COUNTS)
    with pytest.raises(ValueError, match=r"several genomes.*--genome.*'hg19', 'mm10'"):
        dml.open("m.h5")
    assert_array_equal(read("m.h5", genome="mm10")[0], 2 * COUNTS)
    with pytest.raises(ValueError, match="only to counts from 10x"):
        dml.open(COUNTS, genome="mm10")


def test_a_matrix_among_several_goes_by_its_own_path(read):
    write_folder("a_", ending="\r\n")
    write_folder("b_")
    with pytest.raises(ValueError, match=r"several matrices: 'a_matrix.mtx.gz', 'b_matrix.mtx.gz'"):
        dml.open("counts")
    values, *names = read("counts/a_matrix.mtx.gz")
    assert_array_equal(values, COUNTS.T[GENES])
    assert names == [["CD4", "LTB", "NA"], CELLS]


def test_faults_of_a_folder_are_named():
    barcodes = Path(write_folder(is_old=True), "barcodes.tsv")
    kinds = ["gene expression", "Gene\xa0Expression", *["Gene Expression"] * 3]
    Path("counts/genes.tsv").write_text("".join(f"E\tG\t{kind}\n" for kind in kinds), "utf-8")
    assert dml.open("counts").shape == (7, 5)
    barcodes.write_text("barcode\n" + barcodes.read_text())
    with pytest.raises(ValueError, match=r"barcodes.tsv has 8 lines, but .* has 7 columns"):
        dml.open("counts")
    barcodes.unlink()
    with pytest.raises(FileNotFoundError, match=r"no barcodes\.tsv"):
        dml.open("counts")
