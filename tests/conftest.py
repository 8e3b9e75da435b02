"""Eight host devices, and one compilation cache that all tests and their subprocesses share."""

import os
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
