"""The devices, and one compilation cache that all tests and their subprocesses share.

Tests run on eight host devices, or with GRIDTRAIN_TEST_PLATFORM=gpu on the machine's GPUs.
"""

import contextlib
import gc
import logging
import os
import sys
import tempfile
from importlib.metadata import version

import pytest
import seams

PLATFORM = os.environ.get("GRIDTRAIN_TEST_PLATFORM", "cpu")
NO_LLVM_PASSES = "--xla_backend_optimization_level=0"
"""They are most of a tiny run's time. XLA's own passes still run."""
os.environ["KERAS_BACKEND"] = "jax"
if PLATFORM == "gpu":
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # TF32 has three digits
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share the device
else:
    os.environ["JAX_PLATFORMS"] = "cpu"
    # Most of the suite's time is compiling, which XLA's older kernels halve. Newer XLA has none.
    flags = ["--xla_cpu_use_fusion_emitters=false"] if version("jaxlib").startswith("0.10.") else []
    flags += [NO_LLVM_PASSES, "--xla_cpu_parallel_codegen_split_count=1"]
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def pytest_configure(config):
    gc.set_threshold(100_000)  # tracing makes millions of objects, and few cycles
    import jax  # which reads the variables above
    from jaxlib import xla_client

    xla_client.CompileOptions()  # XLA reads its flags once, and that must be before a test sets any
    if PLATFORM == "cpu":
        jax.config.update("jax_num_cpu_devices", 8)
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != PLATFORM:
        raise pytest.UsageError(
            f"GRIDTRAIN_TEST_PLATFORM={PLATFORM}, and JAX runs on {jax.default_backend()}. "
            "Set it to gpu where JAX finds one, and otherwise unset it."
        )
    if "GRIDTRAIN_CACHE" not in os.environ:  # xdist's workers inherit it
        folder = tempfile.TemporaryDirectory(prefix="gridtrain-test-cache-")
        os.environ["GRIDTRAIN_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)
    _never_evict_from(os.path.abspath(os.environ["GRIDTRAIN_CACHE"]))


def _never_evict_from(folder):
    """To keep a cache within its limit, JAX reads a file for every entry whenever it adds one.

    With the suite's thousands of entries, that takes longer than compiling them.
    """
    try:
        from jax._src.lru_cache import LRUCache

        evict = LRUCache._evict_if_needed
    except (ImportError, AttributeError):  # under such a JAX the tests only take longer
        return

    def evict_elsewhere(cache, **keywords):
        if not str(cache.path).startswith(folder):
            evict(cache, **keywords)

    LRUCache._evict_if_needed = evict_elsewhere


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Wraps the test's fixtures too, so that a module's own runs are compiled as its tests' are."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("optimized"):
            patch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "").replace(NO_LLVM_PASSES, ""))
        if not item.get_closest_marker("outputs"):
            _keep_nothing(patch)
        return (yield)


def _keep_nothing(patch):
    """Gives `out=False` to Python runs without `out`, which saves a folder and a report each."""
    run_sweep = seams.find(seams.PYTHON_SWEEP)

    def unkept(task, grid, options, **keywords):
        return run_sweep(task, grid, options.replace(out=options.out or False), **keywords)

    patch.setattr(seams.PYTHON_SWEEP, unkept)


def pytest_runtest_setup(item):
    if PLATFORM != "cpu" and item.get_closest_marker("cpu"):
        pytest.skip("this needs the CPU backend, or its eight host devices")


@pytest.fixture(autouse=True, scope="session")
def _outside_the_checkout(tmp_path_factory):
    """For the runs of a module's fixtures, which come before a test has its own folder."""
    with contextlib.chdir(tmp_path_factory.mktemp("session")):
        yield


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _own_logging(monkeypatch):
    """Hydra's help closes every handler, and absl's then closes the stream that pytest captures."""
    monkeypatch.setattr(logging, "_handlerList", [])
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    level = logging.root.level
    yield
    logging.root.setLevel(level)


@pytest.fixture(autouse=True)
def _small_cache_for_subprocesses(request, monkeypatch):
    """The processes that slow tests start do evict, so each file's tests get a cache apart."""
    if request.node.get_closest_marker("slow"):
        folder = os.path.join(os.environ["GRIDTRAIN_CACHE"], request.path.stem)
        monkeypatch.setenv("GRIDTRAIN_CACHE", folder)


@pytest.fixture
def programs(monkeypatch):
    """The StableHLO text of everything that gridtrain compiles."""
    import jax

    texts, compile_it = [], jax.stages.Lowered.compile

    def record(lowered, *arguments):
        texts.append(lowered.as_text())
        return compile_it(lowered, *arguments)

    monkeypatch.setattr(jax.stages.Lowered, "compile", record)
    return texts
