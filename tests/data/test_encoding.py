import json
import re

import numpy as np
import pandas as pd
import pytest

from gridtrain.data.encoding import Encoder
from gridtrain.errors import InputError
from gridtrain.presets.data import file

TABLE = """\
id;price;kind;day;soil
1;1.000,0 €;oak;01/02/2024;clay
2;3.000,0 €;elm;13/02/2024;None
"""
COLUMNS = {
    "id": [7, 8],
    "price": [4000, None],
    "day": ["2024-02-19", "01/02/2024"],
    "soil": [" CLAY", "peat"],
}
EXPECTED = [[2, 2, 1, 0], [0, -1, 0, 0]]
FRAME = pd.DataFrame(COLUMNS)


def stored(path, **options):
    encoder = file(path=path, train_fraction=1, **options).encoder
    restored = Encoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    assert restored == encoder
    return restored


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoding") / "t.csv"
    path.write_text(TABLE, encoding="utf-8")
    return stored(path, target="kind")


@pytest.mark.parametrize(
    "raw",
    [
        COLUMNS,
        {name.upper(): cells for name, cells in reversed(COLUMNS.items()) if name != "id"},
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.assign(day=pd.to_datetime(["2024-02-19", "2024-02-01"])),
        FRAME.to_dict("records"),
        FRAME.to_numpy(),
        FRAME.drop(columns="id").to_numpy().tolist(),
        COLUMNS | {"price": ["4.000 €", "?"]},
    ],
)
def test_raw_inputs_in_any_form(encoder, raw):
    x = encoder.transform(raw)
    assert (x.tolist(), x.dtype) == (EXPECTED, np.float32)


@pytest.mark.parametrize("row", [FRAME.iloc[0], FRAME.iloc[0].to_dict(), FRAME.iloc[0].tolist()])
def test_one_row(encoder, row):
    assert encoder.transform(row).tolist() == EXPECTED[:1]


def test_a_file_need_not_be_written_like_the_training_file(encoder, tmp_path):
    FRAME.to_csv(tmp_path / "new.csv", float_format="%.3f")
    assert encoder.transform(str(tmp_path / "new.csv")).tolist() == EXPECTED


def test_none_is_one_category_in_the_file_and_in_pandas(encoder):
    x = encoder.transform(COLUMNS | {"soil": ["None", np.nan]})
    assert x[:, 2:].tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("training", "options", "new"),
    [
        ('a,y\n"1,000",p\n"3,000",q\n', {"decimal": "comma"}, 'a\n"4,000"\n'),
        ("p 1\nq 3\n", {"header": False, "target": 1, "separator": "space"}, "4\n"),
    ],
)
def test_options_carry_over_to_new_files(tmp_path, training, options, new):
    (tmp_path / "t.csv").write_text(training)
    (tmp_path / "new.csv").write_text(new)
    assert stored(tmp_path / "t.csv", **options).transform(tmp_path / "new.csv").tolist() == [[2]]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (FRAME.drop(columns="soil"), "has no column 'soil'"),
        (COLUMNS | {"price": [1, "free"]}, "row 2, column 'price': 'free' is not a number"),
        (COLUMNS | {"price": [1, "$5"]}, "'$5' is not a number"),
        (COLUMNS | {"day": ["soon", ""]}, "'soon' is not a date"),
        (COLUMNS | {"price": [1]}, "columns of one length"),
        (np.ones((3, 2)), "a row needs 4 values: 'id', 'price', 'day', 'soil'"),
        ("missing.csv", "missing.csv cannot be read"),
    ],
)
def test_bad_inputs_are_refused(encoder, raw, message):
    with pytest.raises(InputError, match=re.escape(message)):
        encoder.transform(raw)


@pytest.mark.parametrize(("change", "message"), [({"format": 2}, "newer"), ({"x": 1}, "damaged")])
def test_a_stored_encoder_that_is_not_ours_is_refused(encoder, change, message):
    with pytest.raises(InputError, match=message):
        Encoder.from_json(encoder.to_json() | change)


def test_an_encoder_that_was_stored_before_quotes_and_frames_loads(encoder):
    old = encoder.to_json()
    del old["dialect"]["quotes"], old["frames"]
    assert Encoder.from_json(old) == encoder


def test_columns_keep_their_own_decimal_marks(tmp_path):
    (tmp_path / "t.csv").write_text("a\tb\ty\n1,5\t0.5\tp\n2,5\t1.5\tq\n")
    encoder = stored(tmp_path / "t.csv")
    assert encoder.transform({"a": ["2,5"], "b": ["1.250"]}).tolist() == [[1, 0.5]]
