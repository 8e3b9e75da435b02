import functools
import itertools
import json
import os
import shutil
import signal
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


def train(unchanged=False, **changes):
    parts = {
        "model": lambda: Net(),
        "optimizer": lambda lr: optax.sgd(lr),
        "loss": lambda outputs, targets: ((outputs - targets) ** 2).mean(-1),
        "train": (X, X[:, :1]),
        "val": (X, X[:, :1]),
        "weights": BIAS,
    }
    return gt.run(gt.Task(**parts | changes), steps=2, out="run", report=False, unchanged=unchanged)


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
            train(unchanged=True, **change)
    assert snapshot("run") == before

    with jax.default_matmul_precision("highest"):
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


def test_under_another_jax_another_trace_takes_the_users_word_once(capsys):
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
    with pytest.raises(gt.InputError, match=r"differently under jax 0.0.1.*add unchanged=true"):
        descend()
    with pytest.raises(gt.InputError, match="with another step function"):
        descend(
            program=gt.Program(init, lambda s, lr: {"w": s["w"] * lr}, evaluate), unchanged=True
        )
    for unchanged in (True, False):
        descend(unchanged=unchanged)
        assert trained("run") == 0
    assert "trained with jax 0.0.1" in capsys.readouterr().err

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


@pytest.mark.slow
def test_an_edited_custom_gradient_is_refused():
    def loss(slope):
        error = jax.custom_vjp(lambda x: x**2)
        error.defvjp(lambda x: (x**2, x), lambda x, g: (slope * x * g,))
        return lambda outputs, targets: error(outputs - targets).mean(-1)

    train(loss=loss(2.0))
    for is_old in (False, True):
        if is_old:
            stored_as_by_the_release()  # which learns the rule when it is next resumed
        train(loss=loss(2.0), unchanged=is_old)
        assert trained("run") == 0
        with pytest.raises(
            gt.InputError, match=r"trained with another gradient or training step\."
        ):
            train(loss=loss(1.0))


@pytest.mark.slow
def test_a_table_that_encodes_to_the_same_arrays_is_still_other_data():
    def run(unit=1, names=("007", "008"), column="height", kinds="ab", mark=",", **keys):
        lines = [[column, "kind", "weight", "label"]]
        lines += [[(h + 0.5) * unit, kinds[h % 2], h * 7 % 5, names[h > 20]] for h in range(1, 41)]
        Path("t.csv").write_text("".join(mark.join(map(str, line)) + "\n" for line in lines))
        grid = {"data.path": "t.csv", "model.hidden": [()], "lr": 1.0}
        task = gt.Task(data="file", optimizer="sgd")
        return gt.run(task, grid, steps=20, out="run", report=False, **keys)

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
    again = run(mark=";", unchanged=True)
    assert trained("run") == 0
    assert list(again.load(again.best).classify("t.csv")) == list(labels)


def sampler(scale=1.0, rare=0.0):
    def sample(key):
        x = scale * jax.random.normal(key, (8, 3))
        return x, x[:, :1] + rare * (x[:, :1] > 5)

    return sample


@pytest.mark.slow
def test_a_sampler_is_known_by_its_trace_and_by_what_the_host_hands_it():
    train(train=sampler())
    for change in ({"train": sampler(rare=1.0)}, {"train": sampler(), "val": (X, X[:, 1:2])}):
        with pytest.raises(gt.InputError, match="on other data"):
            train(**change)

    def unlike(stored):
        stored["parts"]["data"] = {"content": "other bits", "name": "the data"}

    stored_as_by_the_release(unlike)
    with pytest.raises(gt.InputError, match=r"add unchanged=true"):
        train(train=sampler())

    def from_host(rows):
        return lambda key: (x := jax.pure_callback(lambda: rows, X, vmap_method="sequential"), x)

    shutil.rmtree("run")
    train(train=from_host(X), val=None)
    with pytest.raises(gt.InputError, match="on other data"):
        train(train=from_host(X[::-1]), val=None, unchanged=True)


class Loader:
    """Thirty rows in batches of `size`, in a new order on each pass."""

    def __init__(self, labels, size=5, noise=0.0, shuffles=True, seed=0):
        self.labels, self.size, self.noise, self.shuffles = labels, size, noise, shuffles
        self.random = np.random.default_rng(seed)

    def __iter__(self):
        order = self.random.permutation(30) if self.shuffles else np.arange(30)
        for rows in order[: 30 // self.size * self.size].reshape(-1, self.size):
            yield rows + self.noise * self.random.normal(size=self.size), self.labels[rows]


LABELS = np.arange(30.0)


def averaging(loader, **keys):
    def step(w, batch):
        return w + (batch[0] * batch[1]).mean(), {"loss": w}

    program = gt.Program(lambda key: np.float32(0), step, train=loader)
    return gt.run(program, steps=4, eval_every=2, out="run", report=False, **keys)


@pytest.mark.parametrize("size", [5, 4], ids=["shuffles", "drops a last batch too"])
def test_a_loader_that_shuffles_is_known_by_its_rows(size):
    drops = 30 % size > 0
    averaging(Loader(LABELS, size))
    averaging(Loader(LABELS, size, seed=1))
    assert trained("run") == 0
    swapped = LABELS[[1, 0, *range(2, 30)]]
    with pytest.raises(gt.InputError, match="gives other rows" if drops else "on other data"):
        averaging(Loader(swapped, size), unchanged=not drops)
    with pytest.raises(gt.InputError, match="on other data"):
        averaging(Loader(LABELS, 6), unchanged=True)
    with pytest.raises(gt.InputError, match=r"other rows.*add unchanged=true"):
        averaging(Loader(LABELS, size, shuffles=False))


class Terminate(gt.Callback):
    def on_evaluation(self, member, step, metrics):
        signal.raise_signal(signal.SIGTERM)


def test_a_loader_that_is_shuffled_once_resumes_in_another_order():
    with pytest.raises(KeyboardInterrupt):
        averaging([*Loader(LABELS)], callbacks=[Terminate()])
    with pytest.raises(gt.InputError, match="on other data"):
        averaging([*Loader(-LABELS, seed=1)])
    assert list(averaging([*Loader(LABELS, seed=1)]).members.status) == ["done"]


class Endless:
    def __len__(self):
        return sys.maxsize  # as Grain's repeat()

    def __iter__(self):
        return itertools.repeat((LABELS, LABELS))


@pytest.mark.parametrize(
    ("loader", "reason"),
    [(Loader(LABELS, noise=0.1), "gives other rows on each pass"), (Endless(), "is too long")],
    ids=["augments", "never ends"],
)
def test_a_loader_that_cannot_be_compared_takes_the_users_word_unless_it_resumes(loader, reason):
    with pytest.raises(KeyboardInterrupt):
        averaging(loader, callbacks=[Terminate()])
    with pytest.raises(gt.InputError, match=f"{reason}.*add unchanged=true"):
        averaging(loader, seed=1)  # another command
    assert list(averaging(loader).members.status) == ["done"]
    with pytest.raises(gt.InputError, match=f"{reason}.*add unchanged=true"):
        averaging(loader)
    averaging(loader, unchanged=True)
    assert trained("run") == 0


HOST = """
import dataclasses, functools, numpy as np

COSTS = np.array([1.0, 2.0])

def helper(errors):
    return np.quantile(errors, 0.5, axis=0)

@dataclasses.dataclass
class Scale:
    by: dict

    def __call__(self, errors):
        return self.by["all"] * errors

def make(power, scale=Scale({"all": 1})):
    def cost(outputs, targets, which):
        return scale(COSTS[which] * helper(abs(outputs - targets) ** power))  # BODY

    return functools.partial(cost, which=0)

metric = make(2)
"""


@pytest.mark.slow
def test_a_host_metric_is_known_by_all_that_it_reaches():
    def run(*edit, **keys):
        exec(HOST.replace(*edit) if edit else HOST, found := {"__name__": "mine"})
        return train(metrics={"cost": gt.on_host(found["metric"])}, **keys)

    run()
    run("BODY", "a comment")
    assert trained("run") == 0
    for edit in [("2.0]", "3.0]"), ("axis=", "keepdims="), ("h=0", "h=1"), ("e(2)", "e(3)")]:
        with pytest.raises(gt.InputError, match="another metric cost"):
            run(*edit, unchanged=True)
    with pytest.raises(gt.InputError, match=r"other values.*add unchanged=true"):
        run(": 1}", ": 2}")
    run(": 1}", ": 1, 'unread': 0}", unchanged=True)
    assert trained("run") == 0


def test_an_edit_that_shows_only_in_a_large_batch_is_refused():
    def best_of(share):
        def metric(outputs, targets):
            return jax.lax.top_k(outputs[:, 0], max(1, len(outputs) // share))[0].mean()

        return {"best": metric}

    with jax.default_matmul_precision("highest"):
        train(metrics=best_of(4))
    train(metrics=best_of(4))
    assert trained("run") == 0
    with pytest.raises(gt.InputError, match="another score of a whole batch"):
        train(metrics=best_of(2))


@pytest.mark.slow
def test_host_code_that_reads_a_file_or_keeps_state_takes_the_users_word():
    def from_file(outputs, targets):
        return np.load("cost.npy")

    def counting(outputs, targets, calls):
        calls.append(1)
        return 1.0

    np.save("cost.npy", 1.0)
    for metric, words in [
        (from_file, "uses load"),
        (functools.partial(counting, calls=[]), "state"),
    ]:
        shutil.rmtree("run", ignore_errors=True)
        parts = {"metrics": {"cost": gt.on_host(metric)}}
        train(**parts)
        with pytest.raises(gt.InputError, match=f"{words}.*add unchanged=true"):
            train(**parts)
        train(unchanged=True, **parts)
        assert trained("run") == 0


MOVED = """
import hashlib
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
    gt.run(task, steps=STEPS, out="run", report=False, compile_cache=False)

run("he_normal")
print(hashlib.sha256(np.array(sample(jax.random.key(0))[0])).hexdigest())
try:
    run("glorot_normal")
except gt.InputError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.cpu
def test_a_sampler_and_a_keras_model_resume_on_a_processor_that_rounds_differently(capsys):
    pytest.importorskip("keras")
    exec(MOVED.replace("STEPS", "2"), {"__name__": "__main__"})
    # This process compiles without LLVM's passes, which fuse a product and a sum into one rounding.
    command, flags = [sys.executable, "-c", MOVED.replace("STEPS", "5")], {"XLA_FLAGS": ""}
    moved = subprocess.check_output(command, env=os.environ | flags, text=True)
    printed = (capsys.readouterr().out + moved).splitlines()
    assert trained("run") == 3
    assert ["with another model" in line for line in printed] == [False, True] * 2
    if printed[0] == printed[2]:
        pytest.skip("this processor rounds alike in both processes")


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

def loss(outputs, targets, scale, shift, power):
    return (scale * abs(outputs - targets) ** power + shift).mean(-1)

def cost(outputs, targets, prices={"high": 2.0, "low": 1.0}):
    return sum(prices[name] for name in {"high", "low", "high"}) * np.median(outputs)  # COMMENT

data = np.arange(64, dtype=np.float32).reshape(4, 4, 4, 1), np.arange(4) % 2
tasks = [gt.Task(model=model, train=data, val=data) for model in (Linen, Nnx)]
tasks.append(gt.Program(lambda key: jax.random.normal(key), step, lambda w: {"loss": w * w}))
tasks.append(gt.Task(model="cnn", optimizer="adafactor"))
runs = [(task, {"lr": [0.1, 0.2]}) for task in tasks]

rows = np.linspace(0, 1, 8, dtype=np.float32).reshape(4, 2)
metrics = {"cost": gt.on_host(cost), "largest": lambda outputs, targets: outputs.max()}
task = gt.Task(model=nn.Dense(2), loss=loss, metrics=metrics, train=[(rows, rows)])
runs.append((task, {"scale": [1.0, 2.0], "shift": [0.0, 0.5], "power": [2.0, 3.0]}))
print(*{"scale", "shift", "power"})
for index, (task, grid) in enumerate(runs):
    gt.run(task, grid, steps=1, out=f"{__file__}.runs/{index}", report=False, quiet=True)
"""


@pytest.mark.slow
def test_unchanged_code_has_the_same_fingerprint_under_another_hash_seed(monkeypatch):
    stored, orders = [], []
    for index, text in enumerate([SCRIPT, "\n\n" + SCRIPT.replace("COMMENT", "edited\n")]):
        Path(f"script{index}.py").write_text(text)
        monkeypatch.setenv("PYTHONHASHSEED", "36"[index])
        orders.append(subprocess.check_output([sys.executable, f"script{index}.py"]).split())
        paths = sorted(Path(f"script{index}.py.runs").glob("*/store/programs/*.json"))
        stored.append([(path.stem, json.loads(path.read_text())) for path in paths])
    assert stored[0] == stored[1]
    assert len({id_ for id_, _ in stored[0]}) == 5
    assert orders[0] != orders[1]  # under these seeds, a set has the settings in opposite orders
