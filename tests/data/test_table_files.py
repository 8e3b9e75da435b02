import bz2
import gzip
import lzma
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gridtrain.data import disk
from gridtrain.data.encoding import Encoder
from gridtrain.data.files import table_files
from gridtrain.data.tables import features
from gridtrain.errors import InputError
from gridtrain.presets.data import file

CLEAN = """\
size,mass,soil,kind
1.5,1000,clay,oak
,3000,sand,élm
3.5,3000,clay,oak
2.5,1000,sand,élm
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
# size is 1.5, 2.5 (the median), 3.5, 2.5: mean 2.5 and spread √0.5.
EXPECTED = [[-(2**0.5), -1, 1, 0], [0, 1, 0, 1], [2**0.5, 1, 1, 0], [0, -1, 0, 1]]


@pytest.fixture
def write(tmp_path_factory):
    def write(content, name="t.csv"):
        path = tmp_path_factory.mktemp("table") / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Loads a table with all of it in both splits, so that the rows keep their order."""

    def load(content, **options):
        path = write(content)
        return file(**{"path": path, "val_path": path, "target": "kind"} | options)

    return load


def columns(**cells):
    cells.setdefault("kind", ["a", "b"] * (len(next(iter(cells.values()))) // 2))
    rows = [cells, *zip(*cells.values(), strict=True)]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("000", ".000"),
    "thousands commas": re.sub(r"(\d)000", r'"\1,000"', CLEAN),
    "money": re.sub(r"(\d000)", r"$\1", CLEAN),
    "units": CLEAN.replace(".5", ".5 cm"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-be"),
    "UTF-16 unmarked, little-endian": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "separate accent": CLEAN.replace("é", "e\u0301", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode(), preset=0),
    "blank rows": CLEAN.replace("oak\n", "oak\n\n  \n,,,\n"),
    "title": "Trees, by kind\n\n" + CLEAN,
    "padded title": "kind;;;\nExported;2024-01-31;;\n;;;\n" + SEMICOLONS,
    "comments": '# by x, v2, kind of, 2024\n\n# units: cm, "g" or kg\n' + CLEAN,
    "many comments": "# a; b; c\n" * 150 + CLEAN,
    "columns in a comment": "# columns: size, mass, soil, kind\n" + CLEAN,
    "header as a comment": "# made by x\n# " + CLEAN,
    "tabs and decimal commas": SEMICOLONS.replace("000", ",000").replace(";", "\t"),
    "group names": "tree,tree,site,answer\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "code fence": f"```csv\n{CLEAN}```\n",
    "totals": CLEAN + "Total,8000,,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "spaces": CLEAN.replace(",", " , "),
    "case of names": CLEAN.replace("kind", "KIND"),
    "case of values": CLEAN.replace("3000,clay,oak", "3000,Clay.,OAK"),
    "word for empty": CLEAN.replace("\n,", "\nN/A,"),
    "row without a target": CLEAN + "9,9,peat,\n9,9,peat,NA\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_however_it_was_saved(load, content):
    data = load(content)
    np.testing.assert_allclose(data.train[0], EXPECTED, atol=1e-6)
    assert data.train[1].tolist() == [0, 1, 0, 1]
    assert (data.classes, data.encoder.labels, data.source) == (2, ("oak", "élm"), "t.csv")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace("\n,", "\n?,").replace(",", "  "), {"separator": "space"}),
        (CLEAN.encode("mac_roman"), {"encoding": "mac_roman"}),
        (CLEAN.split("\n", 1)[1], {"header": False, "target": 4}),
        ("# a,b,c,d\n" + CLEAN.split("\n", 1)[1], {"header": False, "target": 4}),
        (CLEAN.replace("kind", "Label"), {"target": None}),
        (CLEAN.replace("\n", ",x\n"), {"drop": ["X"]}),
    ],
)
def test_options_for_what_cannot_be_found(load, content, options):
    data = load(content, **options)
    np.testing.assert_allclose(data.train[0], EXPECTED, atol=1e-6)
    assert data.encoder.labels == ("oak", "élm")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("label", ["€12", "±½", "µg/m³", "“a”", "×", "™", "Å", "§"])
def test_text_that_is_dense_with_symbols_keeps_its_encoding(load, label, encoding):
    content = f"a,kind\n1,{label}\n2,<=?\n3,{label}\n4,<=?\n"
    assert set(load(content.encode(encoding), task="classification").encoder.labels) == {
        label,
        "<=?",
    }


def test_parquet_matches_csv(load, write):
    pa = pytest.importorskip("pyarrow")
    pq = pytest.importorskip("pyarrow.parquet")
    table = {
        "size": [1.5, None, 3.5, 2.5],
        "mass": [1000, 3000, 3000, 1000],
        "soil": pa.array([None, "sand", None, "sand"]).dictionary_encode(),
        "tags": [[1, 2]] * 4,
        "kind": ["oak", "élm"] * 2,
    }
    pq.write_table(pa.table(table), path := write("", "t.parquet"))
    data = file(path=path, val_path=write(CLEAN.replace("clay", "")), target="kind", drop=["tags"])
    np.testing.assert_allclose([data.train[0], data.val[0]], [EXPECTED] * 2, atol=1e-6)
    with pytest.raises(InputError, match="cut short"):
        load(path.read_bytes()[:-20])


def test_only_training_rows_are_learnt_from(load, write):
    val = write("kind;soil;mass;size\nash;peat;9000;\n", "val.csv")
    data = load(CLEAN, val_path=val, test_path=write(CLEAN))
    np.testing.assert_allclose([data.train[0], data.test[0]], [EXPECTED] * 2, atol=1e-6)
    assert data.val[0].tolist() == [[0, 7, 0, 0]]
    assert data.notes == (
        "Classification: 'kind' has 3 classes ('ash', 'oak', 'élm').",
        "Scaled 'size', 'mass' to mean 0 and spread 1 in the training rows.",
        "Filled 3 empty cells in 'size' with the median of the training rows.",
        "One-hot encoded 'soil' as 2 inputs.",
        "In 'soil', values that no training row has are all zeros: 'peat', in 1 row.",
        "4 rows to train on, 1 to validate, 4 to test.",
        "No training row has the class 'ash'.",
    )


def test_each_fold_is_scaled_by_its_own_rows_from_one_parse(write, monkeypatch):
    reads, read = [], table_files.read_table
    monkeypatch.setattr(table_files, "read_table", lambda *a: reads.append(a) or read(*a))
    path = write(columns(a=np.arange(12) ** 3))
    for fold in range(3):
        x, _ = file(path=path, target="kind", folds=3, fold=fold).train
        assert (len(x), x.mean(), x.std()) == pytest.approx((8, 0, 1), abs=1e-6)
    assert len(reads) == 1
    path.write_text(columns(a=range(10)))
    assert len(file(path=path, target="kind").train[1]) == 8


@pytest.mark.parametrize(
    ("cells", "options", "width", "note"),
    [
        ({"PassengerId": range(240)}, {}, 0, "Left out 'PassengerId': an id"),
        ({"paid": range(240)}, {}, 0, "'paid': it only numbers the rows"),
        ({"shop_id": [1, 2, 3] * 80}, {"categorical": "shop_id"}, 3, "'shop_id' as 3 inputs"),
        ({"b": [5] * 240}, {}, 0, "the same in every training row"),
        ({"b": [""] * 240}, {}, 0, "empty in every training row"),
        ({"b": [1, ""] * 120}, {}, 1, "with 0."),
        ({"b": [f"note {i}" for i in range(240)]}, {}, 0, "seldom repeats"),
        ({"b": [f"town {i // 2}" for i in range(240)]}, {}, 100, "outside the 100 commonest"),
        ({"b": ["AA", "Aa", "aa"] * 80}, {}, 3, "as 3 inputs"),
        ({"b": ["1st", "2nd", "3rd", "3rd"] * 60}, {}, 3, "as 3 inputs"),
        ({"b": ["no", "no", "No", "yes"] * 60}, {}, 2, "'no', 'No' count as one value"),
        ({"b": ["x", "y", ""] * 80}, {}, 3, "An empty cell is a category"),
        ({"b": ["1/2/2024", "1/3/2024"] * 120}, {"day_first": True}, 1, "as dates"),
        ({"b": ["5%", "7%"] * 120}, {}, 1, "without the unit"),
    ],
)
def test_kinds_of_column(load, cells, options, width, note):
    data = load(columns(a=[0, 1] * 120, **cells), **options)
    assert data.train[0].shape == (240, 1 + width)
    assert note in " ".join(data.notes)


@pytest.mark.parametrize(
    ("kind", "options", "labels", "first"),
    [
        ([3, 9] * 15, {}, (3, 9), [0, 1]),
        ([3, 9] * 15, {"task": "regression"}, None, [3, 9]),
        (range(100, 130), {}, None, [100, 101]),
        (["$1,200.50", "$3"] * 15, {}, None, [1200.5, 3]),
        (["1,200", "3,400"] * 15, {"decimal": "comma"}, None, [1.2, 3.4]),
        ([2.5, 0.5] * 15, {"task": "classification"}, (0.5, 2.5), [1, 0]),
        ([1, 2, "3+"] * 10, {"task": "classification"}, ("1", "2", "3+"), [0, 1]),
        (["None", "Mild"] * 15, {}, ("Mild", "None"), [1, 0]),
        (["none", 1, 2] * 10, {}, ("1", "2", "none"), [2, 0]),
        (["None", 1] * 15, {}, ("1", "None"), [1, 0]),
        (["3G", "4G", "5G"] * 10, {}, ("3G", "4G", "5G"), [0, 1]),
        (["10 mm", "9 mm", "-"] * 10, {}, ("9 mm", "10 mm"), [1, 0]),
        (["007", "010"] * 15, {}, ("007", "010"), [0, 1]),
        (["(1)", "(2)"] * 15, {}, ("(2)", "(1)"), [1, 0]),
        (["1e3", "2e5"] * 15, {}, ("1e3", "2e5"), [0, 1]),
        (["1.1", "1.10"] * 15, {"task": "classification"}, ("1.1", "1.10"), [0, 1]),
        (["+1", "-1", "NA"] * 10, {}, (-1, 1), [1, 0]),
        (["3.000e+00", "9.0"] * 15, {}, (3, 9), [0, 1]),
        ([2.5, 0.5, "none"] * 10, {}, None, [2.5, 0.5]),
        (["NA", "EU", ""] * 10, {"categorical": "kind"}, ("EU", "NA"), [1, 0]),
        (["01", "1", "-"] * 10, {"categorical": "kind"}, ("01", "1", "-"), [0, 1]),
        ([3, 9] * 15, {"categorical": "kind"}, (3, 9), [0, 1]),
        (["+", "-"] * 15, {}, ("+", "-"), [0, 1]),
        ([3, 9] * 15, {"target": ["kind", "b"]}, None, [[3, 0], [9, 1]]),
    ],
)
def test_kinds_of_target(load, kind, options, labels, first):
    data = load(columns(a=range(30), b=range(30), kind=kind), keep="a", **options)
    assert (data.encoder.labels, data.classes) == (labels, labels and len(labels))
    np.testing.assert_allclose(data.train[1][:2], first, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("3.5", "big"), {}, "t.csv, row 4, column 'size': 'big' is not a number"),
        ("Trees\n\n" + CLEAN.replace("3.5", "big"), {}, "row 6, column 'size'"),
        (CLEAN.replace("3.5", "\x1b[31m"), {}, r"'\x1b[31m' is not a number"),
        (columns(a=["unknown"] * 7 + [1, 2, 3]), {}, "row 2, column 'a': 'unknown'"),
        (columns(a=range(4), kind=[0, 1, 0, "l"]), {}, "row 5, column 'kind'"),
        (CLEAN.replace("3.5", "-inf"), {}, "row 4, column 'size': '-inf' is infinite"),
        (columns(a=["1,200", "3,400"]), {}, "data.decimal=point or data.decimal=comma"),
        ("a;kind\n1.200;x\n3.400;y\n", {}, "data.decimal=point or data.decimal=comma"),
        (columns(a=["1/2/2024", "1/3/2024"]), {}, "data.day_first"),
        (columns(a=["2024-01-02", "2024-01-32"]), {}, "'2024-01-32' is not a date"),
        (CLEAN.replace("3.5", "3,5"), {}, "row 4: it has 5 cells"),
        (CLEAN + "2.5,10", {}, "row 6: it has 2 cells"),
        (CLEAN.replace("oak", '"oak', 1), {}, "row 2: a quoted cell does not end"),
        (CLEAN.replace("mass", "size"), {}, "2 columns are named 'size'"),
        (CLEAN, {"target": "knid"}, "data.target=knid: t.csv has no column 'knid'. Did you mean"),
        (CLEAN, {"target": "oak"}, "Its columns are 'size', 'mass'"),
        (CLEAN.replace("clay", "Y", 1), {"target": None}, "data.target is not set"),
        (CLEAN, {"drop": ["kind"]}, "that column is the target"),
        (CLEAN, {"drop": ["size", "mass", "soil"]}, "no column left"),
        (CLEAN, {"task": "regression"}, "row 2, column 'kind': 'oak' is not a number"),
        (CLEAN, {"encoding": "ascii"}, "row 3: this is not ascii text"),
        (CLEAN.replace("élm", "あ、い").encode("shift_jis"), {}, "data.encoding=shift_jis"),
        (CLEAN, {"encoding": "klingon"}, "data.encoding=klingon"),
        (CLEAN.split("\n", 1)[1], {}, "data.header=false"),
        (CLEAN.replace(",", " "), {}, "data.separator=space"),
        (
            columns(a=range(30), kind=[f"n{i}" for i in range(30)]),
            {"val_path": None},
            "too many for classes",
        ),
        (columns(a=[1, 2], kind=["", ""]), {}, "no row with a value for 'kind'"),
        ("size,kind\n", {}, "no rows of data"),
        ("", {}, "t.csv is empty"),
        (b"PK\x03\x04", {}, "Save the sheet as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "cut short"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_a_bad_table_is_refused_with_its_cause(load, content, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(content, **options)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize(
    "cells",
    [
        {"text": ['"Great film', "so", "so", 'the 90s"'], "b": list("pqpq")},
        {"text": ['"Great film', "so", "so", "so"], "b": ["p", "q", 'p"', "q"]},
        {"text": ['"Great" film', "so", "so", "so"], "b": list("pqpq")},
        {"text": ["so", '"', '"', "so"], "b": list("pqpq")},
    ],
)
def test_stray_quotes_lose_no_row(load, write, cells, separator):
    content = columns(**cells).replace("\t", separator)
    with pytest.raises(InputError, match=r"row [23]: a quote.* add data\.quotes=false"):
        load(content)
    data = load(content, quotes=False)
    assert data.train[1].tolist() == [0, 1, 0, 1]
    stored = Encoder.from_json(data.encoder.to_json())
    np.testing.assert_array_equal(stored.transform(write(content)), data.train[0])


@pytest.mark.parametrize(("cell", "quotes"), [('"two\nlines"', None), ('"a\tb\nc"', True)])
def test_a_cell_can_hold_lines(load, cell, quotes):
    assert load(columns(text=[cell, "so"] * 2), quotes=quotes).train[1].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("cell", ["```py", "```", "\x1aa", "#1", "# a"])
def test_no_first_cell_makes_its_row_vanish(load, cell):
    assert load(columns(code=[cell, "x", "x", cell])).train[1].tolist() == [0, 1, 0, 1]


def test_comments_above_a_header_whose_name_is_also_a_value(load):
    data = load("# by x, v2, 2024\n# cm\na,b,label\n1,2,x\n2,1,y\n1,1,y\n", target=None)
    assert (data.encoder.columns, data.train[1].tolist()) == (("a", "b", "label"), [0, 1, 1])
    assert "Skipped 2 lines of comments in t.csv." in data.notes


@pytest.mark.parametrize(
    ("separator", "amounts", "expected"),
    [
        (",", ["1.001", "2.501"], [1.001, 2.501]),
        ("\t", ["1.001", "2.501"], [1.001, 2.501]),
        (",", ['"1,200"', '"3,400"'], [1200, 3400]),
    ],
)
def test_a_list_like_1_2_lends_no_decimal_comma(load, separator, amounts, expected):
    content = columns(picks=['"1,2"', '"2,3"'], kind=amounts).replace("\t", separator)
    with pytest.raises(InputError, match=r"column 'kind'.* data\.decimal=point"):
        load(content, task="regression")
    np.testing.assert_allclose(load(content, task="regression", decimal="point").train[1], expected)


def test_size_limits(load, monkeypatch):
    monkeypatch.setattr(features, "MAX_INPUT_BYTES", 100)
    with pytest.raises(InputError, match="8 rows of 4 inputs take 128 B"):
        load(CLEAN)
    monkeypatch.setattr(disk, "MAX_BYTES", 200)
    with pytest.raises(InputError, match="more than 200 B"):
        load(gzip.compress(CLEAN.encode() * 10))


@settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r\0 .1e-%é', max_size=4)
        ),
        max_size=3,
    )
)
def test_a_damaged_table_is_refused_or_read_the_same_way_twice(write, edits):
    text = CLEAN
    for start, length, inserted in edits:
        text = text[:start] + inserted + text[start + length :]
    path = write(text)
    try:
        data = file(path=path, target="kind", train_fraction=1)
    except InputError:
        return
    assert np.isfinite(data.train[0]).all()
    assert set(map(tuple, data.train[0])) <= set(map(tuple, data.encoder.transform(path)))
