import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt
from gridtrain.cli.config.branches import from_overrides
from gridtrain.cli.config.values import parse_value, parse_yaml_value
from gridtrain.grid.axes import interval


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 1e-2", [0.001, 0.01]),
        ("[64],[64,64]", [[64], [64, 64]]),
        ("'a,b',null", ["a,b", None]),
        ("logspace(1e-4,1e-1,4)", [1e-4, 1e-3, 1e-2, 1e-1]),
        ("int(logspace(8, 64, count=4))", [8, 16, 32, 64]),
        ("sort(linspace(1,0,3))", [0, 0.5, 1]),
        ("range(1000000000000)", range(10**12)),
        ("range(0,0.4,0.1)", [0, 0.1, 0.2, 0.3]),
        ("range(0,0.9,0.3)", [0, 0.3, 0.6]),
        ("interval(0,1)", interval(0, 1)),
        ("tag(log,int(interval(1,9)))", interval(1, 9, log=True, integer=True)),
        ("été.csv,~/b.csv", ["été.csv", "~/b.csv"]),
    ],
)
def test_sweeps(text, values):
    assert parse_value("x", text).values == values


@pytest.mark.parametrize("text", ["2025_01", "1e-3", "~/résumé", "my run (2)", r"C:\runs\a", "a=b"])
def test_a_path_stays_as_typed(text):
    assert parse_value("out", text) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,", "lr=1,: this cannot be read"),
        ("[1,2", "cannot be read"),
        ("logspce(1,2,3)", "Unknown function 'logspce'"),
        ("logspace(1,2)", "missing a required argument: 'count'"),
        ("logspace(-4,-1,4)", r"^lr=logspace\(-4, -1, 4\): .* not their exponents"),
        ("logspace(1,2,1e9)", "1,000,000"),
        ("range(1e12)", "limit is 1,000,000"),
        ("range(0,1,0)", "not 0"),
        ("range(inf)", "finite"),
        ("range(3,3)", "holds no values"),
        ("interval(2,1)", r"^lr=interval\(2,1\): the first end"),
        ("tag(lgo,interval(1,2))", "is log"),
    ],
)
def test_bad_values(text, message):
    with pytest.raises(gt.InputError, match=message):
        parse_value("lr", text)


def test_text_in_a_file_stays_text(write):
    write("a,b.csv", "")
    assert parse_yaml_value("data.path", "a,b.csv") == "a,b.csv"
    assert parse_yaml_value("data.target", "price(usd)") == "price(usd)"
    assert parse_yaml_value("data.target", "Price, USD") == "Price, USD"
    assert parse_yaml_value("data.target", "007") == "007"
    assert parse_yaml_value("data.separator", ",") == ","
    assert parse_yaml_value("out", "x,y") == "x,y"
    assert parse_yaml_value("lr", "1e-3") == 0.001


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["lr=", "x=", "+a.b=", "~", ""]),
    st.lists(
        st.sampled_from([*"()[]{},:'\"=$ .\\é1a", "range(", "int(", "logspace(", "nan", "tag("])
    ),
)
def test_any_word_is_read_or_refused(start, pieces):
    with contextlib.suppress(gt.InputError):
        assert from_overrides([start + "".join(pieces)]).settings
