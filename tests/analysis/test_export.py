"""Exports, as a process that cannot import gridtrain or any model library uses them."""

import json
import runpy
import subprocess
import sys
import types
import typing
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from by_hand import TRAIN, VAL, Net, X, assert_close, net_params
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from pages import FENCE
from safetensors.numpy import load_file, save_file
from sklearn import metrics, model_selection

import gridtrain as gt
from gridtrain.cli.main import main

KEYS = {"steps": 3, "lr": 0.1, "batch_size": 8, "quiet": True, "report": False}
COLLEAGUE = """
import json, runpy, sys
absent = "gridtrain flax optax keras equinox sklearn safetensors yaml charset_normalizer"
sys.modules.update(dict.fromkeys(absent.split()))
import numpy as np, pandas as pd
inputs = pd.read_csv(sys.argv[1]) if sys.argv[1].endswith(".csv") else np.load(sys.argv[1])
found = {}
for folder in sys.argv[2:]:
    names = runpy.run_path(f"{folder}/predict.py")
    own = {name: names[name](inputs) for name in ("predict", "predict_proba", "classify")}
    own |= {"classes": names["classes"], "first": names["predict"](inputs[:1])}
    found[folder] = {name: array.tolist() for name, array in own.items()}
print(json.dumps(found))
"""


def elsewhere(inputs, *folders):
    command = [sys.executable, "-c", COLLEAGUE, inputs, *folders]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def exported(model, folder="model", **keys):
    return runpy.run_path(str(model.export(folder, **keys) / "predict.py"))


def trained(task, **keys):
    results = gt.run(task, **KEYS | keys)
    return results.load(results.best)


@pytest.mark.slow
def test_from_a_table_to_an_export_that_scikit_learn_scores_alike():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "clinic.py"))
    results, table = example["main"](), example["visits"]()
    is_ill, patients = (table.outcome == "relapse").to_numpy(), table.patient_id

    def folds(count, rows):
        splitter = model_selection.StratifiedGroupKFold(count, shuffle=True, random_state=0)
        pairs = splitter.split(rows, table.outcome[rows], patients[rows])
        return [(rows[train], rows[held_out]) for train, held_out in pairs]

    rest, test = folds(4, np.arange(len(table)))[0]
    best = results.members.merge(results.summary[:1][["lr", "weight_decay"]])
    for row in best.itertuples():
        assert main(["export", "runs/clinic", row.member, f"member={row.member}"]) == 0
    assert main(["export", "runs/clinic", "together", "member=ensemble"]) == 0
    table.drop(columns=["outcome", "patient_id"]).to_csv("new.csv", index=False)
    found = elsewhere("new.csv", "clinic_model", "together", *best.member)

    def scores(folder, rows):
        chance, labels = (np.array(found[folder][n])[rows] for n in ("predict_proba", "classify"))
        assert found[folder]["classes"] == ["relapse", "well"]
        return [
            metrics.log_loss(is_ill[rows], chance[:, 0]),
            metrics.roc_auc_score(is_ill[rows], chance[:, 0]),
            metrics.f1_score(is_ill[rows], labels == "relapse"),
        ]

    for (_, row), (_, val) in zip(best.iterrows(), folds(3, rest), strict=True):
        for name, rows in {"val": val, "test": test}.items():
            reported = row[[f"{name}_loss", f"{name}_auc", f"{name}_f1"]].tolist()
            assert reported == pytest.approx(scores(row.member, rows), rel=1e-4)
    history = results.view.refit.history
    reported = [history.last(f"test_{name}")[0] for name in ("loss", "auc", "f1")]
    assert reported == pytest.approx(scores("clinic_model", test), rel=1e-4)
    assert results.refit.encoder.features[0].mean == pytest.approx(table.age[rest].mean())
    each = [found[member]["predict_proba"] for member in best.member]
    np.testing.assert_allclose(found["together"]["predict_proba"], np.mean(each, 0), atol=1e-5)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(5)(x.reshape(len(x), -1)))
        return nn.Dense(3)(nn.Dropout(0.2, deterministic=not train)(x))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([nnx.Linear(4, 5, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)])
        self.norm, self.drop = (
            nnx.BatchNorm(5, momentum=0.5, rngs=rngs),
            nnx.Dropout(0.2, rngs=rngs),
        )

    def __call__(self, x):
        return self.layers[1](self.drop(self.norm(self.layers[0](x))))


def keras_model():
    keras = pytest.importorskip("keras")
    layers = keras.layers
    middle = [layers.Dense(5), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.2)]
    return keras.Sequential([keras.Input((4,)), *middle, layers.Dense(3, "softmax")])


def equinox_model(key):
    eqx = pytest.importorskip("equinox")
    norm = eqx.nn.BatchNorm(5, "batch", momentum=0.5, mode="batch")
    return eqx.nn.Sequential([eqx.nn.Linear(4, 5, key=key), norm, eqx.nn.Linear(5, 3, key=key)])


def as_documented(folder):
    """The manual's functions, which put this folder's weights into a model."""
    page = Path(__file__).parents[2] / "docs" / "export.md"
    names = {}
    exec(FENCE.findall(page.read_text())[-1][1].replace("digits_model", folder), names)
    return types.SimpleNamespace(**names)


def in_linen(manual):
    return manual.into_linen(Linen(), X)


def in_nnx(manual):
    model = Nnx(nnx.Rngs(1))
    manual.into_nnx(model)
    model.eval()
    return model(X)


def in_keras(manual):
    assert "sequential/dense_1/kernel" in manual.weights
    model = keras_model()
    manual.into_keras(model)
    return model(X)


def in_equinox(manual):
    import equinox as eqx

    model, state = eqx.nn.make_with_state(equinox_model)(jax.random.key(1))
    model = eqx.nn.inference_mode(manual.into_equinox(model))
    return jax.vmap(model, (0, None), axis_name="batch")(X, manual.into_equinox_state(state))[0]


@pytest.mark.slow
def test_each_library_predicts_the_same_elsewhere_and_takes_its_weights_back():
    libraries = {
        "linen": (Linen, in_linen),
        "nnx": (Nnx, in_nnx),
        "keras": (keras_model, in_keras),
        "equinox": (equinox_model, in_equinox),
    }
    members = {}
    for folder, (model, own_outputs) in libraries.items():
        member = members[folder] = trained(gt.Task(model=model, train=TRAIN, val=VAL), ema=0.5)
        path = member.export(folder) / "weights.safetensors"
        assert_close(own_outputs(as_documented(folder)), member.predict(X))
        again = trained(gt.Task(model=model, train=TRAIN, weights=path), lr=0, steps=1, seed=5)
        assert_close(again.params, member.params)
    np.save("x.npy", X)
    for folder, found in elsewhere("x.npy", *libraries).items():
        member = members[folder]
        assert_close(np.array(found["predict"]), member.predict(X))
        assert_close(np.array(found["first"]), member.predict(X[:1]))
        assert_close(np.array(found["predict_proba"]), member.predict_proba(X))
        assert found["classify"] == member.classify(X).tolist() and found["classes"] == [0, 1, 2]


@pytest.mark.slow
def test_scaled_amounts_named_inputs_and_double_precision():
    class Two(nn.Module):
        @nn.compact
        def __call__(self, a, tokens):
            return nn.Dense(1)(a) + nn.Embed(3, 1)(tokens)

    inputs = {"a": X, "tokens": np.arange(61) % 3}
    task = gt.Task(model=Two, data=(inputs, 500 + 90 * X[:, 0]))
    member = trained(task, precision="float64", data={"scale_target": True})
    names = exported(member)
    np.testing.assert_allclose(names["predict"](inputs), member.predict(inputs), rtol=1e-6)
    assert member.classes is None and abs(member.predict(inputs).mean() - 500) < 200
    with pytest.raises(ValueError, match="whole numbers"):
        names["predict"](inputs | {"tokens": np.full(61, 0.5)})
    with pytest.raises(ValueError, match="Use predict"):
        names["classify"](inputs)


@pytest.mark.slow
def test_probabilities_of_one_logit_and_of_several_labels_to_a_row():
    member = trained(gt.Task(model=nn.Dense(1), train=(X, (X[:, 0] > 0).astype(int))))
    chance = scipy.special.expit(member.predict(X))
    assert_close(exported(member)["predict_proba"](X), np.hstack([1 - chance, chance]))
    loss = "optax.sigmoid_binary_cross_entropy"
    member = trained(gt.Task(model=nn.Dense(4), loss=loss, train=(X, (X > 0).astype(int))))
    assert_close(member.predict_proba(X), scipy.special.expit(member.predict(X)))
    np.testing.assert_array_equal(member.classify(X), member.predict(X) > 0)


def test_a_model_that_counts_its_rows_and_mixes_them_is_refused():
    def centred(x):
        return x - x.sum(0) / len(x)

    member = trained(gt.Task(model=nn.Sequential([centred, nn.Dense(3)]), train=TRAIN))
    with pytest.raises(gt.InputError, match=r"x.shape\[0\] for len\(x\)"):
        member.export("model")
    assert not Path("model").exists()


def test_a_programs_state_exports_its_arrays_and_no_other_files_are_lost():
    program = gt.Program(lambda: {"w": jnp.ones(2), "n": 0}, lambda s: (s, {"loss": s["w"][0]}))
    results = gt.run(program, steps=1, quiet=True)
    member = results.load(results.best)
    for _ in range(2):
        folder = member.export("state")
    assert sorted(path.name for path in folder.iterdir()) == ["config.yaml", "weights.safetensors"]
    assert_close(load_file(folder / "weights.safetensors"), {"n": 0, "w": np.ones(2)})
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(gt.InputError, match=r"has notes\.txt"):
        member.export(folder)


@pytest.mark.parametrize("freeze", ["-Dense_1", ["Dense_*", "-*1"]])
def test_fine_tuning_all_but_the_head_from_safetensors(freeze):
    flat = flatten_dict(net_params(), sep=".")
    save_file({n: np.asarray(2 * x, jnp.bfloat16) for n, x in flat.items()}, "w.safetensors")
    start = unflatten_dict(load_file("w.safetensors"), sep=".")
    member = trained(gt.Task(model=Net, train=TRAIN, weights="w.safetensors", freeze=freeze))
    for layer, is_frozen in {"Dense_0": True, "Dense_1": False}.items():
        assert (member.params[layer]["kernel"] == start[layer]["kernel"]).all() == is_frozen


def test_one_hot_targets_are_classes():
    targets = np.eye(3, dtype=np.float32)[TRAIN[1]]
    loss = "optax.softmax_cross_entropy"
    member = trained(gt.Task(model=nn.Dense(3), loss=loss, train=(TRAIN[0], targets)))
    assert member.classes.tolist() == [0, 1, 2]
    assert_close(member.predict_proba(X), scipy.special.softmax(member.predict(X), -1))


def test_a_named_tuple_of_outputs_is_exported_as_a_dict():
    class Normal(typing.NamedTuple):
        mean: jax.Array
        scale: jax.Array

    class Twin(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Normal(*nn.Dense(2)(x).T)

    member = trained(gt.Task(model=Twin, loss=lambda o, t: (o.mean - t) ** 2, train=(X, X[:, 0])))
    assert_close(exported(member)["predict"](X), member.predict(X)._asdict())


@pytest.mark.slow
def test_freeze_takes_the_name_of_a_keras_layer():
    keras = pytest.importorskip("keras")

    def model():
        layers = keras.layers.Dense(4), keras.layers.Dense(3, name="head")
        return keras.Sequential([keras.Input(X.shape[1:]), *layers])

    task = gt.Task(model=model, train=TRAIN, freeze="-head")
    start, end = (jax.tree.leaves(trained(task, lr=lr).params) for lr in (0.0, 0.1))
    assert [*map(np.array_equal, start, end)] == [True, True, False, False]
