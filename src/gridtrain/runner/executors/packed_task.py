"""What every worker needs once: the task, its loaded data and the user's own modules."""

import atexit
import contextlib
import importlib
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from gridtrain.errors import InputError


@dataclass(frozen=True)
class ModuleFile:
    """A module's file, at `root / name`."""

    root: Path
    name: Path
    text: bytes

    def is_in_place(self) -> bool:
        with contextlib.suppress(OSError):
            return (self.root / self.name).read_bytes() == self.text
        return False


@dataclass(frozen=True)
class PackedTask:
    """A pickle with the user's modules, which must be importable before it is loaded."""

    body: bytes
    arrays: list[np.ndarray]
    """Outside the pickle, so that Ray's workers on one node share a single copy."""
    sources: list[ModuleFile]
    folder: str
    jax_options: dict[str, Any]

    @classmethod
    def pack(cls, content: Any) -> "PackedTask":
        from gridtrain import jax_config  # late, as a new worker must not import JAX yet

        buffers: list[pickle.PickleBuffer] = []
        try:
            body = cloudpickle.dumps(content, protocol=5, buffer_callback=buffers.append)
        except Exception as error:
            raise InputError(
                f"the task cannot be sent to the workers: {error}. Open files, locks and loaders "
                "inside the function that uses them, and give data as arrays or as a function."
            ) from error
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        return cls(body, arrays, list(_own_sources()), os.getcwd(), jax_config.current())

    def unpack(self) -> Any:
        """The content. This process then has the driver's modules, JAX options and folder."""
        from gridtrain import jax_config

        with contextlib.suppress(OSError):
            os.chdir(self.folder)
        # The originals are better where they are unchanged: they may read files beside them.
        roots = list(dict.fromkeys(str(source.root) for source in self.sources))
        if not all(source.is_in_place() for source in self.sources):
            copy = tempfile.mkdtemp(prefix="gridtrain-modules-")
            roots.insert(0, copy)
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
            for source in self.sources:
                path = copy / source.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source.text)
        sys.path[:0] = roots
        importlib.invalidate_caches()
        jax_config.adopt(self.jax_options)  # first, as they decide the types of unpickled arrays
        return pickle.loads(self.body, buffers=self.arrays)


def _own_sources() -> Iterator[ModuleFile]:
    """The imported modules that lie under the working folder or the script's, uninstalled."""
    homes = {Path.cwd(), Path(sys.path[0]).absolute()}
    libraries = [Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # a lazy module must not wake
        if not isinstance(file, str) or not file.endswith(".py") or "-packages" in file:
            continue
        path, parts = Path(file).absolute(), name.split(".")
        relative = Path(*parts, path.name) if path.stem == "__init__" else Path(*parts)
        relative = relative.with_suffix(".py")
        if parts[0] in ("gridtrain", "__main__") or not path.match(str(relative)):
            continue
        root = path.parents[len(relative.parts) - 1]
        if any(map(root.is_relative_to, homes)) and not any(map(root.is_relative_to, libraries)):
            with contextlib.suppress(OSError):
                yield ModuleFile(root, relative, path.read_bytes())
