"""Eight host devices, and one compilation cache that all tests and their subprocesses share."""

import logging
import os
import sys
import tempfile

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_platforms", "cpu")
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["KERAS_BACKEND"] = "jax"


def pytest_configure(config):
    if "GRIDTRAIN_CACHE" not in os.environ:  # xdist's workers inherit it
        folder = tempfile.TemporaryDirectory(prefix="gridtrain-test-cache-")
        os.environ["GRIDTRAIN_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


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
