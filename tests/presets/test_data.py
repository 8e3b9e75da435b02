import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from gridtrain.errors import InputError
from gridtrain.presets.data import DATA, digits, file, modular

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "table.csv"


def test_digits_are_the_uci_images():
    data = digits()
    (x, y), (x_val, y_val) = data.train, data.val
    assert (x.shape, x_val.shape) == ((1437, 8, 8), (360, 8, 8))
    assert (x.dtype, y.dtype, data.classes, data.encoder) == (np.float32, np.int32, 10, None)
    assert (x.min(), x.max(), 16 * (x.sum() + x_val.sum())) == (0, 1, 561_718)
    counts = np.bincount(y) + np.bincount(y_val)
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
    assert abs(np.bincount(y_val) - counts / 5).max() < 1


@pytest.mark.slow
def test_the_script_regenerates_the_shipped_digits(tmp_path):
    pytest.importorskip("sklearn")
    subprocess.run([sys.executable, ROOT / "scripts/make_digits.py", tmp_path / "d"], check=True)
    assert (tmp_path / "d").read_bytes() == (ROOT / "src/gridtrain/presets/digits.npy").read_bytes()


def test_modular_has_every_sum_once_in_both_forms():
    hot, ids = (modular(p=7, train_fraction=0.5, tokens=tokens) for tokens in (False, True))
    assert (hot.train[0].shape, hot.classes, ids.train[0].dtype) == ((24, 14), 7, np.int32)
    seen = []
    for (x, y), (pairs, _) in ((hot.train, ids.train), (hot.val, ids.val)):
        for row, label, (a, b) in zip(x, y, pairs, strict=True):
            assert (np.flatnonzero(row).tolist(), label) == ([a, 7 + b], (a + b) % 7)
            seen.append((a, b))
    assert len(seen) == len(set(seen)) == 49


@pytest.mark.parametrize(
    ("name", "options"),
    [("digits", {}), ("modular", {"p": 13}), ("file", {"path": EXAMPLE, "target": "species"})],
)
def test_noise_changes_only_training_labels(name, options):
    clean, noisy = (DATA[name](label_noise=n, test_fraction=0.1, **options) for n in (0, 0.5))
    np.testing.assert_equal((noisy.val, noisy.test), (clean.val, clean.test))
    np.testing.assert_equal(noisy.train[0], clean.train[0])
    changed = (noisy.train[1] != clean.train[1]).mean()
    assert changed == pytest.approx(0.5 * (1 - 1 / clean.classes), abs=0.08)


@pytest.mark.parametrize("name", DATA)
def test_the_config_has_the_defaults_of_the_function(name):
    defaults = {"name": name}
    for key, parameter in inspect.signature(DATA[name]).parameters.items():
        defaults[key] = {parameter.empty: "???", (): []}.get(parameter.default, parameter.default)
    del defaults["fold"], defaults["scheme"]  # which come from `folds`, and from the task
    assert yaml.safe_load((ROOT / "conf" / "data" / f"{name}.yaml").read_text()) == defaults


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("modular", "p", 1),
        ("modular", "p", 10**4),
        ("modular", "tokens", "yes"),
        ("file", "path", None),
        ("file", "path", "a" * 5000),
        ("file", "val_path", "missing.csv"),
        ("file", "test_path", ROOT),
        ("file", "task", "ranking"),
        ("file", "drop", [["id"]]),
        ("file", "separator", "::"),
        ("file", "decimal", "dot"),
        ("file", "header", 0),
        ("file", "day_first", "yes"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_value_is_named(name, key, value):
    options = {"path": EXAMPLE} if name == "file" else {}
    with pytest.raises(InputError, match=re.escape(f"data.{key}={value}:")):
        DATA[name](**options | {key: value})


def test_a_mistyped_path_gets_a_suggestion():
    with pytest.raises(InputError, match=r"Did you mean 'table\.csv'"):
        file(path=EXAMPLE.with_name("tabel.csv"))


def test_loading_imports_nothing_heavy():
    code = f"""
import sys
from gridtrain.presets.data import digits, file, modular
digits(), modular(), file(path={str(EXAMPLE)!r}, target="species")
print(*{{"jax", "pandas", "pyarrow", "sklearn"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
