import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from descent import descend, evaluate, init
from processes import snapshot, trained

import gridtrain as gt

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
BIAS = {"Dense_0/bias": np.ones(1, np.float32)}


class Net(nn.Module):
    scale: float = 1.0
    width: int = 1

    @nn.compact
    def __call__(self, x):
        return self.scale * nn.Dense(self.width)(x)[:, :1]


def train(**changes):
    parts = {
        "model": lambda: Net(),
        "optimizer": lambda lr: optax.sgd(lr),
        "loss": lambda outputs, targets: ((outputs - targets) ** 2).mean(-1),
        "train": (X, X[:, :1]),
        "val": (X, X[:, :1]),
        "weights": BIAS,
    }
    return gt.run(gt.Task(**parts | changes), steps=2, out="run", report=False)


@pytest.mark.core
def test_each_change_is_refused_by_name_and_touches_nothing():
    train()
    before, nudged = snapshot("run"), X.copy()
    nudged[5, 1] = np.nextafter(nudged[5, 1], np.float32(9))
    for change, words in [
        ({"train": (nudged, X[:, :1])}, "on other data"),
        ({"val": (X, X[:, 1:2])}, "on other data"),
        ({"model": lambda: Net(scale=2.0)}, r"with another model\."),
        ({"model": lambda: Net(width=2), "weights": None}, r"with another model\."),
        (
            {"loss": lambda outputs, targets: abs(outputs - targets).mean(-1)},
            r"with another loss\.",
        ),
        ({"optimizer": lambda lr: optax.sgd(2 * lr)}, r"with another optimizer\."),
        ({"weights": {"Dense_0/bias": np.zeros(1)}}, "with another set of starting weights"),
        ({"freeze": "*/bias"}, r"with other frozen parts\."),
    ]:
        with pytest.raises(gt.InputError, match=f"^run was trained {words}.*overwrite=true"):
            train(**change)
    assert snapshot("run") == before

    train(loss=lambda a, b: ((a - b) ** 2).mean(-1))  # other words for the same arithmetic
    assert trained("run") == 0


def test_a_changed_default_is_refused_although_the_id_is_the_same():
    def run(default):
        def step(state, lr, scale=default):
            return {"w": state["w"] * (1 - lr * scale)}

        grid = {"lr": 0.1, "scale": [default, 5.0]}
        gt.run(gt.Program(init, step, evaluate), grid, steps=2, out="run", report=False)

    run(1.0)
    with pytest.raises(gt.InputError, match=r"default of scale was 1.0 \(it is now 2.0\)"):
        run(2.0)


def test_under_another_jax_the_source_text_decides(capsys):
    descend()
    (path,) = Path("run/store/programs").iterdir()
    stored = json.loads(path.read_text())
    stored["versions"]["jax"] = "0.0.1"
    path.write_text(json.dumps(stored))
    reworded = gt.Program(init, lambda s, lr: {"w": s["w"] * (1 - lr)}, evaluate)
    descend(program=reworded)  # an equal trace settles it
    assert trained("run") == 0

    stored["parts"]["step function"]["trace"] = "as that JAX traced it"
    path.write_text(json.dumps(stored))
    descend()
    assert trained("run") == 0
    assert "trained with jax 0.0.1" in capsys.readouterr().err
    with pytest.raises(gt.InputError, match="with another step function"):
        descend(program=gt.Program(init, lambda s, lr: {"w": s["w"] * lr}, evaluate))

    path.write_text("{")
    with pytest.raises(gt.InputError, match="no telling what these members were trained on"):
        descend()


def stored_as_by_the_release(edit=lambda stored: None):
    (path,) = Path("run/store/programs").iterdir()
    stored = json.loads(path.read_text())
    stored["versions"]["gridtrain"] = "0.1.0"
    del stored["parts"]["gradient or training step"]
    edit(stored)
    path.write_text(json.dumps(stored))


THREE_FLOATS = """
import flax.linen as nn, numpy as np, gridtrain as gt

def loss(outputs, targets, scale, shift, power):
    return (scale * abs(outputs - targets) ** power + shift).mean(-1)

rows = np.linspace(0, 1, 32, dtype=np.float32).reshape(16, 2)
task = gt.Task(model=nn.Dense(2), loss=loss, train=(rows, rows), val=(rows, rows))
grid = {"scale": [1.0, 2.0], "shift": [0.0, 0.5], "power": [2.0, 3.0]}
gt.run(task, grid, steps=2, batch_size=4, out="run", report=False)
"""


@pytest.mark.slow
def test_pythons_hash_seed_changes_no_trace(monkeypatch):
    for hash_seed, steps in (("1", 8 * 2), ("2", 0), ("3", 0)):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        subprocess.run([sys.executable, "-c", THREE_FLOATS], check=True)
        assert trained("run") == steps


def test_an_edited_custom_gradient_is_refused():
    def loss(slope):
        error = jax.custom_vjp(lambda x: x**2)
        error.defvjp(lambda x: (x**2, x), lambda x, g: (slope * x * g,))
        return lambda outputs, targets: error(outputs - targets).mean(-1)

    train(loss=loss(2.0))
    for _ in range(2):
        train(loss=loss(2.0))
        assert trained("run") == 0
        with pytest.raises(
            gt.InputError, match=r"trained with another gradient or training step\."
        ):
            train(loss=loss(1.0))
        if "0.1.0" not in next(Path("run/store/programs").iterdir()).read_text():
            stored_as_by_the_release()  # which learns the rule when it is next resumed


def test_a_table_that_encodes_to_the_same_arrays_is_still_other_data():
    def run(unit=1, names=("007", "008"), column="height", kinds="ab", mark=",", **keys):
        lines = [[column, "kind", "weight", "label"]]
        lines += [[h * unit, kinds[h % 2], h * 7 % 5, names[h > 20]] for h in range(1, 41)]
        Path("t.csv").write_text("".join(mark.join(map(str, line)) + "\n" for line in lines))
        keys |= {"data.path": "t.csv", "model.hidden": [()], "lr": 1.0}
        task = gt.Task(data="file", optimizer="sgd")
        return gt.run(task, keys, steps=20, out="run", report=False)

    def as_numbers(stored):
        stored["manifest"]["encoder"]["labels"] = [7, 8]

    first = run()
    labels, before = first.load(first.best).classify("t.csv"), snapshot("run")
    assert len(set(labels)) == 2
    for change, words in [
        ({"unit": 8}, "the column 'height' has changed"),
        ({"kinds": "cd"}, "the column 'kind' has changed"),
        ({"column": "age"}, "its columns have other names"),
        ({"names": ("008", "009")}, "its classes have other labels"),
    ]:
        with pytest.raises(gt.InputError, match=rf"on other data \({words}\)"):
            run(**change)
    assert snapshot("run") == before

    stored_as_by_the_release(as_numbers)
    again = run(mark=";")
    assert trained("run") == 0
    assert list(again.load(again.best).classify("t.csv")) == list(labels)


def sampler(scale=1.0, rare=0.0):
    def sample(key):
        x = scale * jax.random.normal(key, (8, 3))
        return x, x[:, :1] + rare * (x[:, :1] > 5)

    return sample


def test_a_sampler_is_known_by_its_trace_and_by_what_the_host_hands_it():
    train(train=sampler())
    for change in ({"train": sampler(rare=1.0)}, {"train": sampler(), "val": (X, X[:, 1:2])}):
        with pytest.raises(gt.InputError, match="on other data"):
            train(**change)

    def unlike(stored):
        stored["parts"]["data"] = {"content": "other bits", "name": "the data"}

    stored_as_by_the_release(unlike)
    with pytest.raises(gt.InputError, match=r"or on another processor.*once on that processor"):
        train(train=sampler())

    def from_host(rows):
        return lambda key: (x := jax.pure_callback(lambda: rows, X, vmap_method="sequential"), x)

    shutil.rmtree("run")
    train(train=from_host(X), val=None)
    with pytest.raises(gt.InputError, match="on other data"):
        train(train=from_host(X[::-1]), val=None)


MOVED = """
import hashlib, sys
import jax, keras, numpy as np
import gridtrain as gt

def sample(key):
    x = jax.random.normal(key, (32, 4))
    return x, (x.sum(-1) > 0).astype("int32")

def run(initializer):
    def net():
        layers = keras.Input((4,)), keras.layers.Dense(64, kernel_initializer=initializer)
        return keras.Sequential([*layers, keras.layers.Dense(2)])

    task = gt.Task(model=net, optimizer="sgd", train=sample)
    gt.run(task, steps=int(sys.argv[1]), out="run", report=False, compile_cache=False)

run("he_normal")
print(hashlib.sha256(np.array(sample(jax.random.key(0))[0])).hexdigest())
try:
    run("glorot_normal")
except gt.InputError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.cpu
def test_a_sampler_and_a_keras_model_resume_on_a_processor_that_rounds_differently():
    pytest.importorskip("keras")
    printed = []
    for steps, flags in [("2", ""), ("5", "--xla_cpu_max_isa=AVX")]:  # which has no FMA
        command, environment = [sys.executable, "-c", MOVED, steps], {"XLA_FLAGS": flags}
        printed += subprocess.check_output(command, env=os.environ | environment).splitlines()
    assert trained("run") == 3
    assert [b"with another model" in line for line in printed] == [False, True] * 2
    if printed[0] == printed[2]:
        pytest.skip("this processor rounds alike under both flags")


SCRIPT = """
import flax.linen as nn, jax, numpy as np, optax
from flax import nnx
import gridtrain as gt

class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.Conv(2, (3, 3))(x))  # COMMENT
        x = nn.max_pool(nn.relu(x), (2, 2)).reshape(len(x), -1)
        return nn.Dense(2)(nn.Dropout(0.5, deterministic=not train)(x))

class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.conv, self.norm = nnx.Conv(1, 2, (3, 3), rngs=rngs), nnx.BatchNorm(2, rngs=rngs)
        self.drop, self.out = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(32, 2, rngs=rngs)

    def __call__(self, x):  # COMMENT
        return self.out(self.drop(nnx.gelu(self.norm(self.conv(x)))).reshape(len(x), -1))

def step(state, key, lr):
    noise = jax.random.normal(key, (2,))  # COMMENT
    return jax.lax.scan(lambda w, n: (w - lr * n, None), state, noise)[0]

data = np.arange(64, dtype=np.float32).reshape(4, 4, 4, 1), np.arange(4) % 2
tasks = [gt.Task(model=model, train=data, val=data) for model in (Linen, Nnx)]
tasks.append(gt.Program(lambda key: jax.random.normal(key), step, lambda w: {"loss": w * w}))
tasks.append(gt.Task(model="cnn", optimizer="adafactor"))
grid = gt.Grid(lr=[0.1, 0.2])
for index, task in enumerate(tasks):
    gt.run(task, grid, steps=1, out=f"{__file__}.runs/{index}", report=False, quiet=True)
"""


@pytest.mark.slow
def test_unchanged_code_has_the_same_fingerprint_in_a_new_process(monkeypatch):
    stored = []
    for index, text in enumerate([SCRIPT, "\n\n" + SCRIPT.replace("COMMENT", "edited\n")]):
        Path(f"script{index}.py").write_text(text)
        monkeypatch.setenv("PYTHONHASHSEED", str(index))
        subprocess.run([sys.executable, f"script{index}.py"], check=True)
        paths = sorted(Path(f"script{index}.py.runs").glob("*/store/programs/*.json"))
        stored.append([(path.stem, json.loads(path.read_text())) for path in paths])
    assert stored[0] == stored[1]
    assert len({id_ for id_, _ in stored[0]}) == 4
