"""Named arrays in an Orbax checkpoint."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.errors import RunError
from gridtrain.logs import quiet_libraries

BEST = "@best/"
"""The prefix of the arrays that hold a member's weights at its best evaluation."""
BEST_STEP = "@best_step"


@functools.cache
def orbax() -> Any:
    """Orbax, which is slow to import."""
    try:
        import orbax.checkpoint
    except Exception as error:  # under a JAX that it does not know, any error is possible
        raise RunError(
            f"Orbax, which stores the weights, cannot be imported: {type(error).__name__}: "
            f"{error}. Install versions of orbax-checkpoint and jax that work together."
        ) from error
    return orbax.checkpoint


def _checkpointer() -> Any:
    import jax  # late, as Orbax is: a run's tables open without either

    ocp = orbax()
    handlers = ocp.type_handlers
    registry = handlers.create_type_handler_registry(
        (np.ndarray, handlers.NumpyHandler(deepcopy_host_arrays=False)),  # they never change
        (jax.Array, handlers.ArrayHandler()),  # Orbax warns without it
    )
    # Weights hardly compress, and trying takes most of a save's time.
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(use_compression=False, type_handler_registry=registry)
    )


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Saves the arrays, and returns their names in stored order. Orbax refuses empty ones."""
    names = [name for name, array in arrays.items() if array.size]
    # By number, since a name can hold characters that Orbax reads as structure.
    tree = {str(i): arrays[name] for i, name in enumerate(names)}
    _checkpointer().save(path.absolute(), args=orbax().args.PyTreeSave(tree))
    # Orbax's own file, which no option turns off. Its text is the absolute path, and runs travel.
    mark = path / "commit_success.txt"
    if mark.exists():
        mark.write_bytes(b"")
    return names


@quiet_libraries()
def read(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays on the host, so that they restore onto any devices."""
    as_numpy = {str(i): orbax().RestoreArgs(np.ndarray) for i in range(len(names))}
    args = orbax().args.PyTreeRestore(restore_args=as_numpy)
    with ThreadPoolExecutor(1) as thread:  # a notebook's thread already runs an event loop
        stored = thread.submit(_checkpointer().restore, path.absolute(), args=args).result()
    return {name: stored[str(index)] for index, name in enumerate(names)}


def checksums(path: Path) -> dict[str, int]:
    """The CRC of every file under `path`."""
    sums = {}
    for file in sorted(each for each in path.rglob("*") if each.is_file()):
        crc = 0
        with file.open("rb") as stream:
            while block := stream.read(1 << 22):
                crc = zlib.crc32(block, crc)
        sums[file.relative_to(path).as_posix()] = crc
    return sums
