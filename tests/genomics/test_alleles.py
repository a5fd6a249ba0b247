import numpy as np
import pytest
import sklearn.preprocessing
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dml
from dml.decomposition import PCA
from dml.ensemble import BaggingRegressor
from dml.genomics import GenotypeScaler
from dml.impute import SimpleImputer
from dml.linear_model import LinearRegression, Ridge
from dml.model_selection import GridSearchCV
from dml.pipeline import make_pipeline
from tests.support.genotypes import write_vcz

RNG = np.random.default_rng(0)
CALLS = (RNG.random((6, 40, 2)) < 0.4).astype("i1")
DOSAGES = CALLS.sum(axis=2).T
Y = DOSAGES @ np.arange(1.0, 7)
IDS = np.array([f"rs{number}" for number in range(6)])
ALLELES = np.array(["A,G", "C,T", "A,AT", "G,C,T", "T,G", "A,C"])
ORDER = [4, 2, 5, 0, 3, 1]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def other_cohort(calls=CALLS, ids=IDS, alleles=ALLELES, swapped=(0, 2, 4), **options):
    """The same people, with their variants in another order and some alleles reversed."""
    calls, alleles = calls.copy(), list(alleles)
    for variant in swapped:
        calls[variant] = np.where(calls[variant] < 0, -1, 1 - calls[variant])
        alleles[variant] = ",".join(alleles[variant].lower().split(",")[::-1])
    return write_vcz("b.vcz", calls[ORDER], np.array(alleles)[ORDER], np.array(ids)[ORDER], **options)


def values(source):
    return dml.open(source).to_dask().compute()


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        make_pipeline(GenotypeScaler(), PCA(3), Ridge()),
        make_pipeline(sklearn.preprocessing.StandardScaler(), Ridge()),
        GridSearchCV(make_pipeline(SimpleImputer(), Ridge()), {"ridge__alpha": [1, 2]}, cv=2),
        BaggingRegressor(Ridge(), n_estimators=2, max_features=4, random_state=0),
    ],
)
def test_reversed_alleles_are_swapped(model):
    model = clone(model).fit(write_vcz("a.vcz", CALLS, ALLELES), Y)
    assert_array_equal(model.alleles_in_, ALLELES)
    assert_allclose(model.predict(other_cohort()), model.predict("a.vcz"), rtol=1e-5)
    assert model.score("b.vcz", Y) == pytest.approx(model.score("a.vcz", Y))


@pytest.mark.parametrize("ploidy", [1, 2])
def test_a_saved_model_swaps_by_ploidy_and_keeps_missing_calls(ploidy):
    calls = np.where(RNG.random((6, 40, 1)) < 0.1, -1, CALLS[..., :ploidy])
    dml.save(GenotypeScaler().fit(write_vcz("a.vcz", calls, ALLELES)), "model.zarr")
    model = dml.load("model.zarr")
    found = values(model.transform(other_cohort(calls)))
    assert_array_equal(found, values(model.transform("a.vcz")))
    assert_array_equal(found[calls[..., 0].T < 0], 0)


def test_selections_keep_alleles_and_a_new_fit_forgets_them():
    X = dml.open(write_vcz("a.vcz", CALLS, ALLELES))[::2, ["rs4", "rs1"]]
    model = LinearRegression().fit(X, Y[::2])
    assert model.alleles_in_.tolist() == ["T,G", "C,T"]
    assert_allclose(model.predict(dml.open(other_cohort())[::2]), model.predict(X), rtol=1e-5)
    assert not hasattr(model.fit(DOSAGES, Y), "alleles_in_")


@pytest.mark.parametrize(("variant", "alleles"), [(1, "C,A"), (1, "G,A"), (3, "C,G,T"), (3, "G,C"), (0, "T")])
def test_other_alleles_are_refused_by_name(variant, alleles):
    model = PCA(1).fit(write_vcz("a.vcz", CALLS, ALLELES))
    with pytest.raises(ValueError, match=rf"1 variant.*'rs{variant}' \({alleles}, not {ALLELES[variant]}\)"):
        model.transform(write_vcz("b.vcz", CALLS, np.where(IDS[variant] == IDS, alleles, ALLELES)))


def test_a_site_that_does_not_vary_may_list_one_allele():
    model, calls = LinearRegression().fit(write_vcz("a.vcz", CALLS, ALLELES), Y), CALLS.copy()
    calls[:2] = 0
    new = write_vcz("b.vcz", calls, ["A,.", "T", "A,AT", "G,T,C", "T,G", "A,C"])
    assert_allclose(model.predict(new), model.predict(np.c_[[[0, 2]] * 40, DOSAGES[:, 2:]]), rtol=1e-5)


def test_the_records_of_a_split_site_are_told_apart_by_alleles():
    ids, alleles = ["1:5"] * 4 + ["1:9", "1:12"], ["A,G", "A,T", "A,AT", "AT,A", "T,G", "A,C"]
    X = dml.open(write_vcz("a.vcz", CALLS, alleles, ids))
    new = other_cohort(ids=ids, alleles=alleles, swapped=[1, 4])
    for columns in (slice(None), [1, 5]):
        model = LinearRegression().fit(X[:, columns], Y)
        assert_allclose(model.predict(new), model.predict(X[:, columns]), rtol=1e-5)


@pytest.mark.filterwarnings("error")
def test_copies_keep_alleles_and_ploidy_or_say_so():
    haploid = CALLS[..., :1]
    model = GenotypeScaler().fit(write_vcz("a.vcz", haploid, ALLELES))
    dml.convert(other_cohort(haploid), "converted.zarr", chunks=(10, 2))
    dml.write(SimpleImputer().fit_transform("converted.zarr"), "imputed.zarr")
    assert_array_equal(values(model.transform("imputed.zarr")), values(model.transform("a.vcz")))
    assert xarray.open_zarr("imputed.zarr").X.alleles.values.tolist()[:2] == ["g,t", "at,a"]
    with pytest.warns(UserWarning, match="which alleles"):
        dml.write("a.vcz", "a.csv")
    with pytest.warns(UserWarning, match="without variant_allele"):
        dml.convert("a.vcz", "t.zarr", transpose=True)


def test_cohorts_that_were_scaled_apart_do_not_meet_with_reversed_alleles():
    scaler = GenotypeScaler().fit(write_vcz("a.vcz", CALLS, ALLELES))
    scaled, apart = scaler.transform("a.vcz"), GenotypeScaler().fit_transform(other_cohort())
    model = LinearRegression().fit(scaled, Y)
    for step in (model.predict, lambda other: dml.concat([scaled, other])):
        with pytest.raises(ValueError, match="one fitted GenotypeScaler"):
            step(apart)
    assert_allclose(model.predict(scaler.transform("b.vcz")), Y, atol=1e-4)
