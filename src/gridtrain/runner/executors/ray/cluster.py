"""Finding the user's Ray cluster, and checking that it can do the work. None is ever started."""

import contextlib
import importlib.util
import logging
import math
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from gridtrain.errors import InputError
from gridtrain.grid.options import Options
from gridtrain.store.files import partial_path, writing

_CONNECT_SECONDS = 5.0
_PROBE_SECONDS = 120.0
_HTTP2_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def check_reachable(options: Options) -> None:
    """Fails in seconds where `ray.init` would retry for minutes, or start a cluster."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("executor=ray needs Ray. Install it with: pip install 'gridtrain[ray]'")
    if options.ray_gpus > 1 and options.ray_gpus % 1:
        raise InputError(f"ray.gpus={options.ray_gpus:g}: above 1, this must be a whole number.")
    if not (options.ray_cpus or options.ray_gpus):
        raise InputError("ray.cpus=0 ray.gpus=0: a worker needs some of one. Try ray.cpus=1.")
    address = options.ray_address
    if address not in (None, "auto"):
        _check_answers(str(address))
    import ray

    if ray.is_initialized():
        _check_same(address, ray.get_runtime_context().gcs_address)
    elif address is None:
        raise InputError(
            "executor=ray needs a cluster, and gridtrain starts none. Set ray.address=HOST:PORT "
            "or, from Python, call ray.init() first."
        )
    elif "://" not in address and not _is_on_a_node():
        raise InputError(
            f"ray.address={address}: no Ray node runs on this machine. Run on one of the "
            "cluster's, or join it with: ray start --address=HOST:PORT --num-cpus=0"
        )


def _endpoint(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        url = urlsplit(address if "://" in address else f"ray://{address}")
        if url.scheme == "ray" and url.hostname and url.port:
            return url.hostname, url.port
    raise InputError(
        f"ray.address={address}: this must be HOST:PORT as `ray start --head` prints it, "
        "ray://HOST:PORT or auto."
    )


def _check_answers(address: str) -> None:
    try:
        with socket.create_connection(_endpoint(address), _CONNECT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            connection.sendall(_HTTP2_HELLO)  # Ray speaks gRPC, which answers with its settings
            if connection.recv(4, socket.MSG_WAITALL)[3:] != b"\4":
                raise OSError("something else does")
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"ray.address={address}: Ray does not answer there "
            f"({getattr(error, 'strerror', None) or error}). Give the address that "
            "`ray start --head` printed."
        ) from None


def _check_same(address: str | None, connected: str) -> None:
    if address is None or address == "auto" or "://" in address:
        return
    (host, port), (own_host, own_port) = _endpoint(address), _endpoint(connected)
    hosts = {found[4][0] for found in socket.getaddrinfo(host, port)}
    if port != own_port or not (host in _LOOPBACK or own_host in {host, *hosts}):
        raise InputError(
            f"ray.address={address}: this process is already connected to {connected}. Leave "
            "ray.address out, or call ray.shutdown() first."
        )


def _is_on_a_node() -> bool:
    return any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Connects for the length of a run, unless the user has connected already."""
    import ray

    if ray.is_initialized():
        yield
        return
    assert address, "without one, Ray would start a cluster"
    try:
        with _undisturbed(address):
            # Workers' output would go to stdout, which is the ranked table's.
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        ray.shutdown()
        raise InputError(f"ray.address={address}: Ray could not connect. {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _undisturbed(address: str) -> Iterator[None]:
    """Keeps `ray.init` to the address that it was given, and off the user's SIGTERM handler."""
    # Private, but the public switch is an environment variable that Ray reads only on import.
    from ray._private import ray_constants

    on_term, is_cluster = signal.getsignal(signal.SIGTERM), ray_constants.ENABLE_RAY_CLUSTER
    if address == "auto" or _endpoint(address)[0] in _LOOPBACK:
        # Or it swaps loopback for this machine's address on the route to a public resolver.
        ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = is_cluster
        if on_term is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)


def places(options: Options) -> list[tuple[dict[str, Any], int]]:
    """The live nodes that have room for a worker, and for how many."""
    import ray

    asked = {"CPU": options.ray_cpus, "GPU": options.ray_gpus}
    nodes = [node for node in ray.nodes() if node["Alive"]]
    rooms = [
        min(math.floor(node["Resources"].get(k, 0) / n + 1e-9) for k, n in asked.items() if n)
        for node in nodes
    ]
    if not any(rooms) and options.workers is None:
        cpus, gpus = (max(node["Resources"].get(k, 0) for node in nodes) for k in asked)
        raise InputError(
            f"ray.cpus={options.ray_cpus:g} ray.gpus={options.ray_gpus:g}: no node has that much. "
            f"The most are {cpus:g} CPUs and {gpus:g} GPUs. Ask for less, or set workers=N to "
            "wait for an autoscaler."
        )
    return [(node, room) for node, room in zip(nodes, rooms, strict=True) if room]


def check_nodes(nodes: list[dict[str, Any]], run: Path, options: Options) -> None:
    """Refuses the run unless each node has gridtrain, and writes to the same `run` as this one."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def probe(folder: str, name: str) -> str | None:  # nested, so that it needs no gridtrain
        if importlib.util.find_spec("gridtrain") is None:
            return "has no gridtrain"
        try:
            Path(folder, name).write_text(name)
        except OSError as error:
            return f"cannot write there ({error.strerror})"
        return None

    folder, task = partial_path(run / "store"), ray.remote(num_cpus=0, max_retries=0)(probe)
    with writing(run):
        folder.mkdir()
    try:
        answers = [
            task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(str(folder), node["NodeID"])
            for node in nodes
        ]
        deadline = time.monotonic() + _PROBE_SECONDS
        for node, answer in zip(nodes, answers, strict=True):
            try:
                problem = ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
            except ray.exceptions.RayError:
                continue  # a node that is going away. A worker checks again when it starts
            if problem or not (folder / node["NodeID"]).exists():
                raise _unfit(node, problem or "has another folder of that name", options)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _unfit(node: dict[str, Any], problem: str, options: Options) -> InputError:
    who = f"the Ray node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    if problem == "has no gridtrain":
        return InputError(f"{who} has no gridtrain. Install the same version on every node.")
    out = f"out={options.out}" if options.out else "out=false puts the run in a temporary folder"
    return InputError(
        f"{out}: {who} {problem}. Choose an out= on storage that every node mounts at the same "
        "path, such as NFS."
    )
