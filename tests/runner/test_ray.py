import contextlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from types import SimpleNamespace

import chase
import psutil
import pytest
import remote_sweeps as sweeps
from remote_sweeps import MEMBERS, OWN, RUNG, STEPS, Watch, documented, started, until

import gridtrain as gt

pytestmark = [
    pytest.mark.cpu,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray"),
]


def refusal(address=None):
    with pytest.raises(gt.InputError) as caught:
        gt.run(gt.Task(), executor="ray", ray={"address": address}, out="run")
    assert not os.listdir()
    return str(caught.value)


def test_no_cluster_is_started():
    assert "gridtrain starts none" in refusal()
    assert "this must be HOST:PORT" in refusal(address="local")


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'gridtrain[ray]'" in refusal()


def test_an_address_where_ray_is_not():
    def answer_as_a_dashboard():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert "does not answer there (Connection refused)" in refusal(address=address)
        server.listen()
        threading.Thread(target=answer_as_a_dashboard, daemon=True).start()
        assert "does not answer there (something else does)" in refusal(address=address)


def test_ray_does_not_look_for_an_outside_address(monkeypatch):
    from ray._private import ray_constants, services

    from gridtrain.runner.executors.ray.cluster import _undisturbed

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "looked-up")
    with _undisturbed("127.0.0.1:6379"):
        assert services.canonicalize_bootstrap_address("127.0.0.1:6379") == "127.0.0.1:6379"
    assert services.canonicalize_bootstrap_address("127.0.0.1:6379") == "looked-up:6379"


# `ray start --address` refuses to run while Ray is kept from looking for an outside address.
_SECOND_NODE = """
import signal
from ray._private.node import Node
from ray._private.parameter import RayParams

resources = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 100_000_000}
ports = {"min_worker_port": 0, "max_worker_port": 0}
Node(RayParams(gcs_address="127.0.0.1:6379", **resources, **ports), head=False)
print("joined", flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two nodes of one CPU and one pretended GPU. The second cannot see the folder `private`."""
    if psutil.cpu_count() < 2:
        pytest.skip("one core makes one tile")
    root = tmp_path_factory.mktemp("ray")
    (private := root / "private").mkdir()
    (shared := root / "shared").mkdir()
    with contextlib.ExitStack() as stack:
        sockets = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # a short path
        holder = [sweeps.ROOT / "scripts/loopback-only", "sh", "-c", "echo $$; read _"]
        network = stack.enter_context(
            subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        pid = int(network.stdout.readline())
        enter = ["nsenter", f"--target={pid}", "--net"]
        if os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/self/ns/user"):
            enter += ["--user", "--preserve-credentials"]
        env = psutil.Process(pid).environ() | {"RAY_TMPDIR": sockets}

        def start(command, name, cwd=root, **variables):
            log = root / f"{name}.log"
            return stack.enter_context(
                started([*enter, *command], log, cwd=cwd, env=env | variables)
            )

        small = ["--block", "--num-cpus=1", "--num-gpus=1", "--object-store-memory=100000000"]
        token, first = documented("ray start --head")
        assert start(token, "token").wait(200) == 0  # into the network's own HOME
        head = start([*first, *small, "--include-dashboard=false"], "head", PYTHONUNBUFFERED="1")
        until(lambda: "Ray runtime started" in head.output(), head)
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
        node = start([*hide, sys.executable, "-c", _SECOND_NODE], "node")
        until(lambda: "joined" in node.output(), node)
        places = {"HEAD": "127.0.0.1", "/shared": str(shared)}
        yield SimpleNamespace(start=start, node=node, private=private, shared=shared, places=places)


_MORE = """
import jax.numpy as jnp
import ray
assert not ray.is_initialized()
ray.init("127.0.0.1:6379")
too_large = {"ray": {"cpus": 2}}, {"ray": {"address": "auto", "gpus": 3}}
for keys in ({"out": False}, {"out": "here"}, *too_large):
    try:
        gt.run(task, grid, executor="ray", quiet=True, **keys)
    except gt.InputError as error:
        print("refused:", error)
gt.run(task, grid, executor="ray", ray={"gpus": 1}, steps=1, keep="none", out="{shared}/gpu")
assert ray.is_initialized()

def train(key, x, shift):
    return {"loss": shift(x) * jnp.arange(3, 0, -1)}

# A later round has the other function, and so a group that the actor was not set up with.
grid = gt.Grid(x=gt.interval(1, 2), shift=[lambda x: x, abs])
keys = {"sampler": "optuna.samplers.RandomSampler", "samples": 4, "round": 1, "report": False}
results = gt.run(train, grid, executor="ray", out="{shared}/rounds", **keys)
members = results.members
assert len(results.history) == 4 * 3 and " on " in results.view.info["devices"][0]
assert members["shift"].nunique() == 2 and (abs(members.loss - members.x) < 1e-6).all()
"""


@pytest.mark.slow
def test_halving_of_a_scripts_model_and_what_is_refused(cluster):
    halving = f'search="halving", halving={{"first_step": {RUNG}}}, report=False, out='
    script = sweeps.block("import gridtrain", **cluster.places, **{"out=": halving})
    (cluster.private / "on_ray.py").write_text(
        script + _MORE.replace("{shared}", str(cluster.shared))
    )
    driver = cluster.start(
        [sys.executable, "on_ray.py"], "script", cluster.private, TMPDIR=str(cluster.private)
    )
    assert driver.wait(400) == 0, driver.output()
    sweeps.assert_halved_as_local(cluster.shared / "python")
    output = driver.output()
    assert output.count("asked for a GPU, but JAX found none") == 1
    temporary, unshared, cpus, gpus = output.split("refused:")[1:]
    assert "temporary folder" in temporary and "cannot write there" in temporary
    assert "out=here" in unshared and "storage that every node mounts" in unshared
    assert "no node has that much" in cpus and "no node has that much" in gpus


@pytest.mark.slow
def test_populations_decide_and_replay_as_they_do_locally(cluster):
    shutil.copy(chase.__file__, cluster.private)
    words = ["executor=ray", "ray.address=127.0.0.1:6379", f"out={cluster.shared / 'pbt'}"]
    words += [*chase.WORDS, "steps=20", "pbt.every=4", "confirm=2", "workers=2"]
    driver = cluster.start([sys.executable, "-m", "gridtrain", *words], "pbt", cluster.private)
    assert driver.wait(400) == 0, driver.output()
    remote, local = gt.open(cluster.shared / "pbt"), chase.evolve(confirm=2)
    chase.assert_same(remote, local)
    assert remote.verdict.confirmed[0].values == local.verdict.confirmed[0].values
    assert " on " in remote.view.info["devices"][0]


@pytest.mark.slow
def test_a_lost_nodes_members_resume_on_the_other(cluster):
    """The last test of the cluster, which it leaves with one node."""
    watch, run = Watch(cluster.private, cluster.shared / "notes"), cluster.shared / "cli"
    (command,) = documented("executor=ray", **cluster.places)
    watch.hold.touch()
    driver = cluster.start([*command, *OWN, "checkpoint_every=1"], "cli", cluster.private)
    until(lambda: sum(step >= 200 for step in sweeps.saved_steps(run)) == MEMBERS, driver)
    sweeps.kill_tree(cluster.node)
    (survivor,) = until(lambda: _only_one_left(watch), driver)
    watch.hold.unlink()
    assert driver.wait(400) == 0, driver.output()

    sweeps.assert_matches_local(run)
    assert "ended early, and resumes" in driver.output()
    workers = watch.workers()
    assert len(workers) == 2 and watch.loads() == 1
    steps = [step for step, _ in workers[survivor]]
    assert steps.count(0) == 1 and steps != sorted(steps)  # it took over, but not from the start
    assert {cores for _, cores in workers[survivor]} == {1}
    info = json.loads((run / "run.json").read_text())
    assert MEMBERS * 0.9 * STEPS < info["member_steps"] < MEMBERS * 1.1 * STEPS


def _only_one_left(watch):
    left = [pid for pid in watch.workers() if not sweeps.is_gone(pid)]
    return len(left) == 1 and left
