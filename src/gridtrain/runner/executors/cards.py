"""The accelerators that a worker on this machine would find. The driver must not open them."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from typing import NamedTuple

from gridtrain.errors import InputError

_ASK = "import jax; print(jax.default_backend(), jax.local_device_count())"


class Cards(NamedTuple):
    """A machine's accelerators."""

    devices: int = 0
    names: tuple[str, ...] = ()
    """Of GPUs. A TPU's chips have none, as they are open to one process only."""

    @property
    def most_workers(self) -> int | None:
        """How many processes can each own some, or None if there are none."""
        return max(1, len(self.names)) if self.devices else None


def find_cards() -> Cards:
    """Asks a new process, if JAX has a build for an accelerator."""
    has_build = importlib.metadata.entry_points(group="jax_plugins")
    if not (has_build or importlib.util.find_spec("libtpu")):
        return Cards()
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-P", "-c", _ASK]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"JAX does not start in a worker: {reason}. Try JAX_PLATFORMS=cpu.")
    platform, count = done.stdout.split()[-2:]
    if platform != "gpu":
        return Cards(int(count) if platform != "cpu" else 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [*map(str, range(int(count)))]
    return Cards(int(count), tuple(names[: int(count)]))
