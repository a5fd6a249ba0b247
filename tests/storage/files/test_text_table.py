import bz2
import gzip
import lzma
import sys
import zipfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import dml
from dml.storage.fs.extras import require

CLEAN = "id,height,mass,age\nann,1.5,-20.25,3\nbo b,1.75,NA,40\nNA,2.0,3000.5,5\n"
VALUES = [[1.5, -20.25, 3], [1.75, np.nan, 40], [2, 3000.5, 5]]
NAMES = [["ann", "bo b", "NA"], ["height", "mass", "age"]]
LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def saved(text, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def each_line(change):
    return "".join(f"{change(line)}\n" for line in LINES)


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac, unfinished": CLEAN.replace("\n", "\r").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace("bo b", '"bo b"').replace(",", "   "),
    "decimal commas": EUROPEAN,
    "declared separator": "sep=;\n" + EUROPEAN,
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "spaces": CLEAN.replace(",", " , "),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "empty rows": CLEAN.replace("\n", "\n,,,\n"),
    "dashes": CLEAN.replace("age\n", "age\n-,-,-,-\n"),
    "title": "Growth, 2024\n\n" + CLEAN,
    "padded title": "Growth,,,\nExported:,today,,\n,,,\n" + CLEAN,
    "comments": "# a,b,c,d\n" + CLEAN + "# end\n",
    "header as comment": "# " + CLEAN,
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator below": each_line(lambda line: line + ",").replace("age,", "age"),
    "spacers": each_line(lambda line: "," + line.replace(",", ",,", 1)),
    "no corner": CLEAN.removeprefix("id,"),
    "blank corner": CLEAN.removeprefix("id"),
    "other spellings": CLEAN.replace(",NA,", ",#N/A,").replace("-", "\u2212").replace("3000.5", "3.0005E+03"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_result(form, read):
    values, *names = read(saved(FORMS[form]))
    assert_array_equal(values, VALUES)
    assert names == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.75", "tall"), "line 3, column 'height': 'tall' is not a number"),
        (CLEAN.replace("3000.5", '"3,000.5"'), "line 4, column 'mass'.*thousands"),
        (EUROPEAN.replace("3000,5", "3.000"), "line 4, column 'mass'.*decimal mark is ','"),
        (CLEAN.replace(",40", ""), "line 3: there are 3 cells"),
        (CLEAN + "Total,5.25,2980.25,48\n", "line 5: the row 'Total'"),
        (CLEAN.replace("age\n", "age\n,m,kg,years\n"), "line 2.*'m' is not a number.*one line"),
        (CLEAN.replace("ann", '"ann').replace("bo b", '"bo b'), "line 2: a quote"),
        ("a;b\n1,234;5\n2,500;6\n", "'1,234' may have a decimal mark or a thousands"),
        ("a;b\n1.234;5\n2.500;6\n", "'1.234' may have a decimal mark or a thousands"),
        ("a\tb\n2.500\t5\n75\t6\n", "'2.500' may have a decimal mark or a thousands"),
        ("a,b\n1,2,3\n5,6,7\n", "Name every column"),
        ("x\n1,5\n2,5\n3,25\n", "decimal commas"),
        ("gene x,1,2\np53,5,3\nmyc,4,4\n", "line 1: this may be a header or"),
        ("400,402,404\n0.1,0.5,0.2\n0.3,0.1,0.2\n", "line 1: this may be a header or"),
        ("mass,age\n5 kg,1\n6 kg,2\n", "text such as '5 kg' in the column 'mass'"),
        ("sex,age\nf,1\nf,2\nm,7\nm,4\n", "text such as 'f'"),
        (CLEAN.replace("ann", "Zoë").encode("cp1252"), "not UTF-8.*--encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*utf-16"),
        ("\n\n", "is empty"),
        ("a,b\n", "no rows"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        dml.convert(saved(text), "out.zarr")
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_options_settle_the_doubt(read):
    assert read(saved("a;b\n1,234;5\n2,500;6\n"), decimal=",")[0].tolist() == [[1.234, 5], [2.5, 6]]
    spectra = saved("400,402,404\n0.1,0.5,0.2\n")
    assert read(spectra, header=True)[2] == ["400", "402", "404"]
    assert read(spectra, header=False)[0].shape == (2, 3)
    assert read(saved(CLEAN.replace("ann", "Zoë").encode("utf-16")), encoding="utf-16")[1][0] == "Zoë"
    assert read(saved(CLEAN), name_column="age", drop=["i*"])[1:] == (["3", "40", "5"], ["height", "mass"])
    assert read(saved("id,a\n7,1\n9,2\n"), name_column=False)[1:] == (None, ["id", "a"])


def test_a_table_of_numbers_alone_keeps_its_first_row(read):
    values = np.random.default_rng(0).normal(size=(5, 3))
    np.savetxt("t.txt", values)
    found, *names = read("t.txt")
    assert_array_equal(found, values)
    assert names == [None, None]


@pytest.mark.parametrize(
    ("header", "line"),
    [("n,a", "{n},0.5"), ("entrez,a", "{id},0.5"), ("a,id", "0.5,{id}"), ("patient,a", "{third},0.5")],
)
def test_a_column_that_may_be_identifiers_gets_a_question(header, line, read):
    title = header.replace("a,", "").replace(",a", "")
    lines = (line.format(n=n, id=7001 + n * 37 % 12, third=n // 3) for n in range(12))
    path = saved("\n".join([header, *lines]))
    with pytest.raises(ValueError, match=f"column '{title}'.*name_column='{title}'.*name_column=False"):
        dml.open(path)
    assert read(path, name_column=title)[2] == ["a"]
    assert read(path, name_column=False)[1:] == (None, header.split(","))


def test_a_later_column_is_not_names_by_its_title(read):
    path = saved("dose,cell_number,area\n0.5,9100,1\n0.5,204,2\n1.5,77,2\n")
    assert read(path)[1:] == (None, ["dose", "cell_number", "area"])
    with pytest.raises(ValueError, match="text such as 'u' in the column 'site_id'"):
        dml.open(saved("a,site_id\n0.5,u\n1.5,u\n"))


def test_row_numbers_are_never_a_feature(read):
    path = saved(",key,a\n0,5001,0.5\n1,7002,1.5\n2,6003,2.5\n")
    with pytest.raises(ValueError, match=r"name_column='key'.*name_column='x0'"):
        dml.open(path)
    assert read(path, name_column="key")[1:] == (["5001", "7002", "6003"], ["a"])
    assert read(path, name_column="x0")[1:] == (["0", "1", "2"], ["key", "a"])


def test_keep_reads_only_those_columns(read):
    path = saved("id,kind,b,note,a\n7,u,1,x,2\n9,u,3,x,4\n")
    values, *names = read(path, keep=["a", "b", "absent"])
    assert (values.tolist(), names) == ([[1, 2], [3, 4]], [["7", "9"], ["b", "a"]])
    assert read(path, keep=["id", "a"])[1:] == (None, ["id", "a"])


@pytest.mark.parametrize(
    ("header", "row", "gap"), [("a,b", "1.5,2", ","), ("a", "1.5", '""'), ("a", "1.5", "")]
)
@pytest.mark.parametrize("above", [1, 3000])
def test_an_empty_row_among_unnamed_rows(header, row, gap, above, read):
    # The many gaps make a block of lines end with one.
    path = saved("\n".join([header, *[row] * above, *[gap] * above, row, ""]))
    with dask.config.set({"dml.memory-limit": "200kB"}):
        with pytest.raises(ValueError, match=f"line {above + 2:,}: this empty row.*--empty-rows"):
            dml.open(path)
        dml.convert(saved("\n".join([header, row, *[gap] * above, ""]), "end.csv"), "end.zarr")
    assert dml.open("end.zarr").shape[0] == 1
    assert read(path, empty_rows="skip")[0][:, 0].tolist() == [1.5] * (above + 1)
    assert_array_equal(read(path, empty_rows="missing")[0][:, 0], [1.5] * above + [np.nan] * above + [1.5])


@pytest.mark.parametrize(
    ("total", "start"), [("__no_feature", "__"), ("N_unmapped", "N_"), ("Total", "Total")]
)
def test_totals_are_refused_with_the_way_to_skip_them(total, start, read):
    path = saved(f"gene\tA\np53\t1\nmyc\t2\n{total}\t900\n", "t.tsv")
    with pytest.raises(ValueError, match=f"line 4: the row '{total}'.*comment='{start}'"):
        dml.open(path)
    assert read(path, comment=start)[1] == ["p53", "myc"]


@pytest.mark.parametrize(
    ("name", "mark", "inner"), [("t.tsv", "\t", ";"), ("t.txt", "\t", ","), ("t.csv", ",", ";")]
)
def test_the_header_line_decides_the_separator(name, mark, inner, read):
    lines = [["id", "starts", "a"], *([f"g{n}", inner.join(["100"] * 9), str(n)] for n in range(4))]
    values, *names = read(saved("\n".join(map(mark.join, lines)), name), drop="starts")
    assert (values.ravel().tolist(), names[1]) == ([0, 1, 2, 3], ["a"])


@pytest.mark.parametrize("text", ['"a" "b"\n"2" 5.5 2\n"5" 25 5\n', "a\tb\n2\t5.5\t2\n5\t25\t5\n"])
def test_r_leaves_out_the_title_of_its_row_names(text, read):
    values, *names = read(saved(text, "t.txt"))
    assert (values.tolist(), names) == ([[5.5, 2], [25, 5]], [["2", "5"], ["a", "b"]])


def test_other_formats_are_read_with_options(read):
    gct = saved("#1.2\n2\t2\nName\tDescription\tA\tB\np53\tna\t1\t2\nmyc\tna\t3\t4\n", "t.gct")
    with pytest.raises(ValueError, match=r"t\.gct .*csv, tsv.*parquet.*--format"):
        dml.open(gct)
    notes = '!Series_title\t"a"\t"b"\n' * 1000
    geo = saved(f'{notes}"ID_REF"\t"A"\t"B"\n"p53"\t1\t2\n"myc"\t3\t4\n!table_end\n', "t.txt")
    for values, *names in (read(gct, format="tsv", skip_lines=2, drop="Description"), read(geo, comment="!")):
        assert (values.tolist(), names) == ([[1, 2], [3, 4]], [["p53", "myc"], ["A", "B"]])
    with pytest.raises(ValueError, match="format must be one of csv"):
        dml.open(gct, format="gct")


def test_names_guarded_against_spreadsheets_read_back(read):
    path = saved("id,'=a,'b\n'-1,1,2\n'@x,3,4\n't Hart,5,6\n")
    assert read(path)[1:] == (["-1", "@x", "'t Hart"], ["=a", "'b"])


def test_a_quoted_na_is_a_missing_number_and_a_name(read):
    values, *names = read(saved('"id","a"\n"NA","NA"\n"b","2"\n'))
    assert_array_equal(values, [[np.nan], [2]])
    assert names[0] == ["NA", "b"]


def test_compressed_files(read):
    raw = CLEAN.encode()
    with zipfile.ZipFile("t.csv.zip", "w") as archive:
        archive.writestr("t.csv", raw)
    packed = {"GZ": gzip.compress(raw), "bz2": bz2.compress(raw), "xz": lzma.compress(raw)}
    packed["zst"] = pa.compress(raw, "zstd", asbytes=True)
    for name in ["t.csv.zip", *(saved(content, f"t.csv.{end}") for end, content in packed.items())]:
        assert_array_equal(read(name)[0], VALUES)
    with pytest.raises(OSError, match=r"cut\.csv\.gz"):
        dml.open(saved(packed["GZ"][:-12], "cut.csv.gz"))


@pytest.mark.parametrize(("shape", "transpose"), [((3000, 7), False), ((3000, 7), True), ((25, 2100), False)])
def test_many_blocks_and_chunks_match_pandas(shape, transpose, read):
    values = np.random.default_rng(0).normal(size=shape)
    values[values > 2.5] = np.nan
    rows = [f'a "b",\n{row}' if row % 1100 == 20 else f"r{row}" for row in range(shape[0])]
    frame = pd.DataFrame(values, rows).add_prefix("c")
    frame.to_csv("t.csv")
    with dask.config.set({"dml.memory-limit": "300kB"}):
        dml.convert("t.csv", "t.zarr", transpose=transpose)
    frame = frame.T if transpose else frame
    found, *names = read("t.zarr")
    assert_array_equal(found, frame)
    assert names == [list(frame.index), list(frame.columns)]
    assert max(map(len, dml.open("t.zarr").source.edges)) > 3


@pytest.mark.parametrize("width", [2, 2100])
def test_a_fault_far_down_is_placed(width):
    length = 1500 if width == 2 else 60
    lines = [",".join(f"c{column}" for column in range(width)), "", *[",".join(["0.5"] * width)] * length]
    lines[-2] = lines[-2][:-3] + "oops"
    place = f"line {length + 1:,}, column 'c{width - 1}': 'oops'"
    with dask.config.set({"dml.memory-limit": "200kB"}), pytest.raises(ValueError, match=place):
        dml.convert(saved("\n".join(lines)), "t.zarr")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="pip install h5py"):
        require("h5py", "Reading HDF5")
