import re

import numpy as np
import pytest
import sklearn.impute
import sklearn.model_selection
import sklearn.pipeline
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dml
from dml.decomposition import PCA
from dml.genomics import GenotypeScaler
from dml.impute import SimpleImputer
from dml.linear_model import OrthogonalMatchingPursuit, OrthogonalMatchingPursuitCV
from dml.model_selection import cross_val_score
from dml.pipeline import make_pipeline
from tests.support import counted, to_zarr
from tests.support.genotypes import write_vcz

HEADER = """##fileformat=VCFv4.2
##contig=<ID=chr1>
##contig=<ID=chrX>
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s0 s1 s2
"""


def assert_matches_vcf(store, vcf, **options):
    header, *records = (line.split("\t") for line in vcf.read_text().splitlines() if line[:2] != "##")
    calls = [[re.split("[/|]", call) for call in record[9:]] for record in records]
    dosages = [[np.nan if "." in call else len(call) - call.count("0") for call in row] for row in calls]
    X = dml.open(store, **options)
    assert X.dtype == np.float32
    assert_array_equal(X.to_dask().compute(), np.transpose(dosages))
    assert X.row_names.tolist() == header[9:]
    assert X.feature_names.tolist() == [f"{c}:{p}" if name == "." else name for c, p, name, *_ in records]


@pytest.mark.parametrize("store", ["t2.vcz", "t3.vcz", "t3.vcz/call_genotype"])
def test_public_stores_give_the_dosages_of_their_vcf(test_data, store):
    assert_matches_vcf(test_data / "vcz" / store, test_data / "vcz/t.vcf")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("last", ["1|1", "0/1/2"])
def test_odd_calls_in_a_store_from_bio2zarr(tmp_path, last):
    import bio2zarr.vcf

    rows = ["chrX 5 rs1 0/0 0/0 0/2", "chrX 6 . 0/0 0/0 ./1", f"chrX 7 . 1 . {last}"]
    lines = ["{} {} {} A C,T . . . GT {} {} {}\n".format(*row.split()) for row in rows]
    (tmp_path / "x.vcf").write_text(HEADER.replace(" ", "\t") + "".join(lines).replace(" ", "\t"))
    options = {"variants_chunk_size": 2, "samples_chunk_size": 2, "worker_processes": 0}
    bio2zarr.vcf.convert([tmp_path / "x.vcf"], tmp_path / "x.vcz", **options)
    assert_matches_vcf(tmp_path / "x.vcz", tmp_path / "x.vcf", absent_chunks="fill")
    if last == "1|1":
        # The first chunk holds only reference alleles.
        with pytest.raises(FileNotFoundError, match="call_genotype is absent"):
            assert_matches_vcf(tmp_path / "x.vcz", tmp_path / "x.vcf")


@pytest.fixture(params=[(200, 30), (40, 500)], ids=["tall", "wide"])
def cohort(request, tmp_path):
    """Genotypes that count their reads, their dosages, and a trait."""
    rng, (n, p) = np.random.default_rng(0), request.param
    calls = (rng.random((p, n, 2)) < rng.uniform(0.2, 0.8, (p, 1, 1))).astype("i1")
    y = 3.0 * calls[3].sum(axis=1) - 2 * calls[20].sum(axis=1) + rng.normal(0, 0.1, n)
    calls[rng.random((p, n)) < 0.03] = -1
    stored, reads = counted(to_zarr(tmp_path / "call_genotype", calls, (16, 25, 2), zarr_format=2))
    return stored, reads, np.where(calls[..., 0] < 0, np.nan, calls.sum(axis=2)).T, y


@pytest.mark.parametrize(
    "last",
    [PCA(3), OrthogonalMatchingPursuit(n_nonzero_coefs=2), OrthogonalMatchingPursuitCV(max_iter=3, cv=3)],
)
def test_imputation_costs_one_more_pass(cohort, tmp_path, last):
    stored, reads, dosages, y = cohort
    filled = np.where(np.isnan(dosages), np.nanmean(dosages, axis=0), dosages).astype("f4")
    plain = clone(last).fit(to_zarr(tmp_path / "filled", filled, (25, 16)), y)
    model = make_pipeline(SimpleImputer(), clone(last)).fit(stored, y)
    assert max(reads.values()) <= model.report_.passes <= plain.report_.passes + 1
    name = "components_" if isinstance(last, PCA) else "coef_"
    assert_allclose(getattr(model[-1], name), getattr(plain, name), atol=1e-4)


def test_each_fold_imputes_from_its_own_rows_in_one_shared_pass(cohort, tmp_path):
    stored, reads, dosages, y = cohort
    pursuit = OrthogonalMatchingPursuit(n_nonzero_coefs=2)
    found = cross_val_score(make_pipeline(SimpleImputer(), pursuit), stored, y, cv=4)
    peer = sklearn.pipeline.make_pipeline(sklearn.impute.SimpleImputer(), pursuit)
    assert_allclose(found, sklearn.model_selection.cross_val_score(peer, dosages, y, cv=4), atol=1e-5)
    plain, plain_reads = counted(to_zarr(tmp_path / "filled", np.nan_to_num(dosages, nan=1), (25, 16)))
    cross_val_score(pursuit, plain, y, cv=4)
    assert max(reads.values()) <= max(plain_reads.values()) + 1


def test_the_scaler_follows_its_formula(cohort):
    stored, _, dosages, _ = cohort
    p = np.nanmean(dosages, axis=0) / 2
    expected = np.nan_to_num((dosages - 2 * p) / np.sqrt(2 * p * (1 - p)))[:, np.minimum(p, 1 - p) >= 0.301]
    assert_allclose(GenotypeScaler(min_frequency=0.301).fit_transform(stored), expected, atol=1e-6)


def test_an_undeclared_marker_is_refused():
    with pytest.raises(ValueError, match=r"column 1 runs from -1 to 2.*missing_value"):
        GenotypeScaler().fit([[0, -1], [1, 2]])
    with pytest.raises(ValueError, match=r"Row 1 holds 9.*missing_value"):
        GenotypeScaler().fit([[0, 1], [1, 2]]).transform([[0, 1], [9, 2]])


def test_hapmap_gives_the_published_variances(test_data, tmp_path):
    data = np.load(test_data / "hapmap2/derived_hapmap2.npz")
    zarr.create_array(tmp_path, data=data["G"][:, data["chrom"] <= 22], chunks=(100, 2000))
    model = make_pipeline(GenotypeScaler(), PCA(6)).fit(dml.open(tmp_path, missing_value=-1))
    assert model[0].support_.sum() == 8722
    assert_allclose(
        100 * model[-1].explained_variance_ratio_, [12.23, 5.84, 1.01, 0.95, 0.84, 0.74], atol=0.005
    )


@pytest.mark.parametrize("ploidy", [1, 4])
def test_ploidy_comes_from_the_store(tmp_path, ploidy):
    calls = np.random.default_rng(0).random((6, 50, ploidy)) < 0.4
    store = write_vcz(tmp_path / "a.vcz", calls)
    p, dosages = calls.mean(axis=(1, 2)), calls.sum(axis=2).T
    for model in (GenotypeScaler(), make_pipeline(SimpleImputer(), GenotypeScaler())):
        assert_allclose(
            model.fit_transform(store), (dosages - ploidy * p) / np.sqrt(ploidy * p * (1 - p)), atol=1e-5
        )
    assert_allclose(GenotypeScaler(ploidy=8).fit(store).frequencies_, p * ploidy / 8)
    with pytest.raises(ValueError, match=f"X has ploidy {ploidy}, but GenotypeScaler was fitted to ploidy 2"):
        GenotypeScaler().fit(np.eye(6)).transform(store)


@pytest.mark.filterwarnings("ignore")
def test_fields_of_calls_have_samples_in_rows(tmp_path):
    import bio2zarr.vcf

    fields = [("DS", "A", "Float"), ("DP", "1", "Integer"), ("AD", "R", "Integer")]
    declared = "".join(f'##FORMAT=<ID={n},Number={c},Type={t},Description="x">\n' for n, c, t in fields)
    rows = ["5 rs1 0/0:0.25:9:9,0 0/1:1:7:3,4 1/1:.:.:.", "6 . 0/1:0.5:2:1,1 0/0:0:0:0,0 1/1:2:8:0,8"]
    lines = ["chr1 {} {} A C . . . GT:DS:DP:AD {} {} {}\n".format(*row.split()) for row in rows]
    text = HEADER.replace("#CHROM", declared + "#CHROM") + "".join(lines)
    (tmp_path / "x.vcf").write_text(text.replace(" ", "\t"))
    bio2zarr.vcf.convert([tmp_path / "x.vcf"], store := tmp_path / "x.vcz", worker_processes=0)
    expected = {
        "call_DS": [[0.25, 0.5], [1, 0], [np.nan, 2]],
        "call_DP": [[9, 2], [7, 0], [np.nan, 8]],
        "call_AD": [[9, 0, 1, 1], [3, 4, 0, 0], [np.nan, np.nan, 0, 8]],
    }
    for field, values in expected.items():
        X = dml.open(store, array=field)
        assert_array_equal(X.to_dask().compute(), values)
        assert X.row_names.tolist() == ["s0", "s1", "s2"]
        assert X.feature_names[-1] == ("variants=chr1:6, alleles=1" if field == "call_AD" else "chr1:6")
        assert (X.facts.ploidy, X.facts.alleles.exist) == ((2, True) if field == "call_DS" else (None, False))
    assert dml.open(store, array="call_DS", rows="variants").row_names.tolist() == ["rs1", "chr1:6"]
