"""The rules for accelerators, on eight host devices."""

import os
import re
import threading
from collections import Counter

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import seams
from by_hand import QUICK, TRAIN, task
from descent import PROGRAM, assert_exact, descend, evaluate, step

import gridtrain as gt
from gridtrain.cli.main import main
from gridtrain.engine import devices
from gridtrain.engine.layouts import Layout
from gridtrain.engine.placement import memory, rule, width
from gridtrain.runner.executors.cards import Cards
from gridtrain.runner.executors.resources import Resources

pytestmark = [pytest.mark.cpu, pytest.mark.slow]
RATES = [0.01 * n for n in range(1, 17)]


@pytest.fixture(autouse=True)
def _as_accelerators(monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)


def sized(key, seed, size):
    return {"w": jnp.full(size, 1.0) + seed}


def run_groups(program, rates, sizes):
    grid = gt.Grid(lr=RATES[:rates], size=sizes)
    results = gt.run(program, grid, steps=10, quiet=True)
    assert_exact(results)
    return results.view.info


def test_small_groups_get_a_device_each_and_run_side_by_side():
    meeting = threading.Barrier(3, timeout=60)

    def meet(w):
        meeting.wait()  # which fails unless all three groups are running
        return w

    def waiting(key, seed, size):
        w = sized(key, seed, size)["w"]
        return {"w": jax.pure_callback(meet, w, w, vmap_method="expand_dims")}

    info = run_groups(gt.Program(waiting, step, evaluate), 4, [1, 2, 3])
    assert sorted(info["devices"]) == ["cpu:0", "cpu:1", "cpu:2"]
    assert [(tile["layout"], tile["width"]) for tile in info["tiles"]] == [("vmap", 4)] * 3


@pytest.mark.parametrize(
    ("rates", "layout", "used"), [(1, "vmap", 2), (3, "pmap", 6), (16, "pmap", 8)]
)
def test_a_large_group_takes_no_more_devices_than_it_has_members(rates, layout, used, monkeypatch):
    monkeypatch.setattr(rule, "_BUSY_STEP_SECONDS", 0)
    info = run_groups(gt.Program(sized, step, evaluate), rates, [1, 2])
    assert sorted(info["devices"]) == [f"cpu:{n}" for n in range(used)]
    assert [(tile["layout"], tile["width"]) for tile in info["tiles"]] == [(layout, rates)] * 2


def test_memory_is_budgeted_for_each_device(monkeypatch):
    def program(megabytes):
        return gt.Program(lambda key, seed: sized(key, seed, megabytes * 250_000), step, evaluate)

    monkeypatch.setattr(memory, "accelerators_free", lambda: [30_000_000] * 8)
    one = descend(RATES, program=program(1), layout="vmap", out=None)
    every = descend(RATES, program=program(1), layout="pmap", out=None)
    assert_exact(one)
    assert 1 < one.view.info["tiles"][0]["width"] <= 4  # five copies of each state, in 21 MB
    assert every.view.info["tiles"][0]["width"] == 16
    with pytest.raises(
        gt.InputError, match=r"one member needs at least .* There is 21(\.0)? ?MB on the device"
    ):
        descend(program=program(12))


def test_a_wide_tile_narrows_as_members_stop(monkeypatch):
    def run(**keys):
        target = {"target.metric": "loss", "target.value": 0.3, "target.stop": True}
        return descend(RATES, steps=40, eval_every=2, layout="vmap", **target, **keys)

    wide = run(out=None)
    monkeypatch.setattr(width, "_NARROWING_GAIN_SECONDS", 0)
    narrowing = run()
    assert [each.view.info["tiles"][0]["width"] for each in (wide, narrowing)] == [16, 4]
    assert narrowing.view.info["member_steps"] == wide.view.info["member_steps"]
    for member in narrowing.view.members:
        steps = np.arange(2, 41, 2)
        losses = (1 - member.settings["lr"]) ** steps
        evaluations = min(20, (losses > 0.3).sum() + 1)
        np.testing.assert_allclose(member.history[:, 0], losses[:evaluations], 1e-5)
        weights = narrowing.load(member.id).state["w"]
        np.testing.assert_allclose(weights, losses[evaluations - 1], 1e-5)


@pytest.mark.parametrize("layout", ["vmap", "pmap"])
def test_the_inner_loop_has_a_known_trip_count(layout, monkeypatch):
    texts, real = [], jax.stages.Lowered.compile

    def keeping_text(*arguments):
        program = real(*arguments)
        texts.append(program.as_text())
        return program

    monkeypatch.setattr(jax.stages.Lowered, "compile", keeping_text)
    assert_exact(descend(RATES, steps=69, eval_every=23, layout=layout, compile_cache=False))
    (advance,) = (text for text in texts if "while" in text)
    assert re.findall(r'"known_trip_count":{"n":"(\d+)"}', advance) == ["10"]


def test_a_round_makes_one_call_to_train_and_two_transfers_back(monkeypatch):
    counts = Counter()

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([name]) or real(*a))

    for owner, name in [(Layout, "get"), (Layout, "put")]:
        count(owner, name)
    calls = seams.spy(monkeypatch, seams.ADVANCE)
    monkeypatch.setattr(seams.ROUND_SECONDS, 1e9)
    grid = gt.Grid(lr=RATES, seed=range(4))
    gt.run(task(), grid, steps=1000, eval_every=250, batch_size=8, checkpoint_every=1e9, **QUICK)
    # A short first round finds the pace. Each fetches who diverged, and four of them the scores.
    assert (len(calls), counts) == (5, {"put": 1, "get": 5 + 4})


def test_the_hosts_memory_limits_the_states_and_not_the_cards_work(monkeypatch):
    def scratch(state, lr):
        spread = jnp.outer(jnp.full(4000, state["w"][0]), jnp.ones(4000))  # 64 MB
        return {"w": state["w"] * (1 - lr) + 0 * jnp.sort(spread.ravel()[:: 10**6])[0]}

    def run(size, step=step):
        program = gt.Program(lambda key, seed: sized(key, seed, size), step, evaluate)
        return descend(RATES, program=program, layout="vmap", out=None, steps=2)

    monkeypatch.setattr(memory, "accelerators_free", lambda: [60 * 10**9])
    monkeypatch.setattr(memory, "container_free", lambda: [30_000_000])
    assert run(3, scratch).view.info["tiles"][0]["width"] == 16
    assert run(250_000).view.info["tiles"][0]["width"] == 4  # four copies of each, in 21 MB
    with pytest.raises(gt.InputError, match="saved through the host's memory"):
        run(6_000_000)


@pytest.mark.parametrize("layout", ["vmap", "pmap"])
def test_only_a_member_that_leaves_is_copied_to_the_host(layout, monkeypatch):
    copied, real = [], Layout.get_some

    def get_some(self, arrays, slots):
        with monkeypatch.context() as patch:
            patch.setattr(Layout, "get", None)  # which would copy the whole tile
            found = real(self, arrays, slots) if len(slots) < 8 else None
        copied.append(len(slots))
        return found or real(self, arrays, slots)

    monkeypatch.setattr(Layout, "get_some", get_some)
    target = {"target.metric": "loss", "target.value": 0.5, "target.stop": True}
    results = descend(RATES, steps=6, eval_every=2, layout=layout, **target)
    assert copied[0] == 1  # the highest rate, at step 4
    for member in results.view.members:
        expected = (1 - member.settings["lr"]) ** member.eval_steps[-1]
        np.testing.assert_allclose(results.load(member.id).state["w"], expected, 1e-5)


def test_the_users_default_device_is_kept_and_one_card_gets_no_mesh(monkeypatch):
    monkeypatch.setattr(rule, "MeshLayout", None)
    assert descend(RATES, out=None).view.info["devices"] == ["cpu:0"]
    monkeypatch.setattr(rule, "_BUSY_STEP_SECONDS", 0)
    with jax.default_device(jax.devices()[7]):
        assert descend(RATES, out=None).view.info["devices"] == ["cpu:7"]
        assert sorted(descend(RATES, out=None, devices=2).view.info["devices"]) == [
            "cpu:0",
            "cpu:7",
        ]


@pytest.mark.parametrize(
    ("rates", "layout"), [([0.1], "vmap"), ([0.1, 0.2], "vmap"), ([0.1], "pmap")]
)
def test_many_seeds_are_shuffled_on_the_device_into_numpys_order(rates, layout, monkeypatch):
    rows, seeds = 700, [*range(255), 2**32 - 1]
    program = gt.Program(
        lambda lr: jnp.zeros((), int),
        lambda digest, batch, lr: (31 * digest + batch[0] @ jnp.arange(1, 51)) % 65521,
        lambda digest: {"loss": digest},
        train=(np.arange(rows), np.arange(rows)),
    )
    monkeypatch.setattr("gridtrain.data.batches.shuffled.RowOrder", None)
    monkeypatch.setattr("gridtrain.engine.compiled._MOST_STEPS_PER_CALL", 15)
    monkeypatch.setattr("gridtrain.data.batches.device_order._SHUFFLES_AT_ONCE", 1024)
    feeds = seams.spy(monkeypatch, "gridtrain.data.batches.device_order.DeviceOrder.read")
    grid = gt.Grid(lr=rates, seed=seeds)
    keys = {
        "batch_size": 50,
        "eval_every": 20,
        "layout": layout,
        "compare": "lr" if rates[1:] else None,
    }
    results = gt.run(program, grid, steps=210, quiet=True, **keys)
    for member in results.view.members[::51]:
        seed, digest = member.settings["seed"], 0
        order = [np.random.RandomState([seed, epoch]).permutation(rows) for epoch in range(15)]
        for batch in np.reshape(order, (-1, 50)):
            digest = (31 * digest + batch @ np.arange(1, 51)) % 65521
        assert member.history[-1, 0] == digest
    assert {call[-1][0] for call in feeds} == {10}  # whole blocks of steps


def test_xla_keeps_no_timings_in_the_compilation_cache():
    from jax._src import compiler

    class Looking(gt.Callback):
        def on_start(self, view):
            options = compiler.get_compile_options(1, 1)
            build = options.executable_build_options
            folders.append(build.debug_options.xla_gpu_per_fusion_autotune_cache_dir)

    folders = []
    descend(callbacks=[Looking()], compile_cache="cache")
    assert folders == [""]


def test_a_share_of_a_card_is_set_whichever_variable_the_user_has(monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.setattr(os, "environ", {name: "0.9"} | Resources(1, 0.5).environment())
        assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == 0.375


@pytest.mark.parametrize(
    ("found", "seen"), [(Cards(2, ("5", "7")), {"5", "7"}), (Cards(4), {None})], ids=["gpu", "tpu"]
)
def test_each_of_joblibs_workers_owns_its_card(found, seen, monkeypatch, capsys):
    pytest.importorskip("joblib")
    jobs = []

    def start(self, mailbox, logs, numbers):
        jobs.extend(mailbox.get(f"job-{number}") for number in numbers)
        raise gt.InputError("seen")

    monkeypatch.setattr("gridtrain.cli.launcher.find_cards", lambda: found)
    monkeypatch.setattr("gridtrain.cli.launcher.Blocking.launch", start)
    line = "-m hydra/launcher=joblib hydra.launcher.n_jobs=8 task=descent.PROGRAM steps=10000000"
    line = [*line.split(), "lr=0.1,0.2", "seed=range(4)"]
    main([*line, f"workers={len(seen)}"])
    assert [job.resources.environment().get("CUDA_VISIBLE_DEVICES") for job in jobs] == sorted(seen)
    assert main([*line, "workers=3"]) == 2 and "of its own" in capsys.readouterr().err


def test_keras_attention_is_kept_from_cudnn(monkeypatch):
    keras = pytest.importorskip("keras")
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    def model():
        tokens = keras.Input((8,), dtype="int32")
        hidden = keras.layers.Embedding(10, 16, mask_zero=True)(tokens)
        hidden = keras.layers.MultiHeadAttention(2, 16)(hidden, hidden)
        pooled = keras.layers.GlobalAveragePooling1D()(hidden)
        return keras.Model(tokens, keras.layers.Dense(2)(pooled))

    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91500)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda wanted: float(wanted) <= 9.0)
    x = np.random.default_rng(0).integers(0, 10, (16, 8))
    own = gt.Task(model=model, train=(x, x[:, 0] % 2))
    results = gt.run(own, {"lr": [0.01, 0.1]}, steps=2, precision="bfloat16", quiet=True)
    assert results.members.status.tolist() == ["done"] * 2


class Dropping(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.Dropout(self.rate, deterministic=not train)(nn.Dense(4)(x)))


WAYS_IN = {
    "task": (task(), {"seed": range(4), "steps": 2}),
    "merged": (task(model=Dropping), {"rate": [0.1, 0.2], "steps": 2, "layout": "vmap"}),
    "objective": (
        gt.Task(
            model=nn.Dense(1), objective=lambda model, batch: model(batch[0]) ** 2, train=TRAIN
        ),
        {"steps": 2, "layout": "pmap"},
    ),
    "program": (PROGRAM, {"steps": 2, "mesh.data": 2}),
    "function": (lambda key, lr: {"loss": lr * jax.random.normal(key)}, {}),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_every_way_in_lowers_for_cuda_and_tpu(way, monkeypatch):
    lowered, real = Counter(), jax.stages.Traced.lower

    def for_each_platform(traced, **keys):
        for platform in ("cuda", "tpu"):
            assert "lapack" not in real(traced, lowering_platforms=(platform,)).as_text()
            lowered[platform] += 1
        return real(traced, **keys)

    monkeypatch.setattr(jax.stages.Traced, "lower", for_each_platform)
    own, grid = WAYS_IN[way]
    results = gt.run(own, {"lr": [0.01, 0.1], **grid}, quiet=True)
    assert set(results.members.status) == {"done"} and results.view.info["groups"] == 1
    assert lowered["cuda"] == lowered["tpu"] >= 2
