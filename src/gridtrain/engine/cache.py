"""JAX's persistent compilation cache, switched on for the length of a run."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from gridtrain.engine import devices

# Under a limit JAX reads a file for every entry whenever it adds one, so the limit is low.
_MOST_BYTES = 100_000_000
_TROUBLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def _place(setting: bool | str) -> str:
    chosen = setting if isinstance(setting, str) else os.environ.get("GRIDTRAIN_CACHE")
    return str(chosen or jax.config.values["jax_compilation_cache_dir"] or "")


def folder(setting: bool | str) -> Path | None:
    """The local folder of `compile_cache`. None if that is off, or the folder cannot be made.

    When JAX keeps the programs at a URL, this is the default folder, for the layouts' timings.
    """
    if setting is False:
        return None
    chosen = "" if "://" in _place(setting) else _place(setting)
    # A cluster's machines can share a home folder, and not an instruction set.
    root = Path(chosen or platformdirs.user_cache_dir("gridtrain")).absolute()
    path = root / f"cpu-{devices.processor()}"
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return path


@contextlib.contextmanager
def enabled(setting: bool | str) -> Iterator[None]:
    """Uses the cache that `compile_cache` names, and then puts JAX's settings back."""
    settings: dict[str, Any]
    if setting and "://" in _place(setting):  # at a URL, the entries are left to JAX
        path, settings = None, {"jax_compilation_cache_dir": _place(setting)}
    else:
        path = folder(setting)
        settings = {
            "jax_compilation_cache_dir": path and str(path),
            "jax_persistent_cache_min_compile_time_secs": 0,
        }
    # XLA would keep its GPU timings in the same place, and any trouble there fails a compile.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        settings["jax_persistent_cache_enable_xla_caches"] = "none"
    # JAX takes a lock for each entry of a cache that has a limit. The user's own limit stays.
    is_locked = path is not None and _can_lock(path)
    if path and is_locked:
        _add_access_times(path)
        if jax.config.values["jax_compilation_cache_max_size"] == -1:
            settings["jax_compilation_cache_max_size"] = _MOST_BYTES
    before = {name: jax.config.values[name] for name in settings}
    _configure(settings)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always" if path else "default", _TROUBLE.pattern)
            warnings.filterwarnings("ignore", "Cache value for key .* exceeds the maximum")
            show = warnings.showwarning

            def heal(message: Warning | str, *args: Any, **kwargs: Any) -> None:
                trouble = _TROUBLE.match(str(message))
                if not (path and trouble):
                    show(message, *args, **kwargs)
                    return
                # JAX warns as it handles the error. A lock's or a disk's says nothing of the entry.
                if trouble[1] == "writing" or isinstance(sys.exception(), OSError):
                    return
                # JAX never replaces an entry, so a damaged one would be missed for ever.
                # Another thread's write reads every entry under the lock, and fails if one goes.
                lock = _lock(path, timeout=10) if is_locked else contextlib.nullcontext()
                with contextlib.suppress(OSError), lock:
                    for entry in path.glob(f"{trouble[2]}-*"):
                        entry.unlink(missing_ok=True)

            warnings.showwarning = heal
            yield
    finally:
        _configure(before)


def _lock(path: Path, timeout: float) -> filelock.BaseFileLock:
    """The lock that JAX takes on a cache."""
    return filelock.FileLock(path / ".lockfile", timeout=timeout, fallback_to_soft=False)


def _can_lock(path: Path) -> bool:
    """False for a read-only folder, and without flock, where a kill would leave a lock held."""
    try:
        with _lock(path, timeout=0):
            return True
    except OSError as error:
        return isinstance(error, filelock.Timeout)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def _add_access_times(path: Path) -> None:
    """Marks entries that were written with no limit as oldest. Unmarked, they fail every write."""
    with contextlib.suppress(OSError):
        names = set(os.listdir(path))
        for name in {re.sub("-cache$", "-atime", name) for name in names} - names:
            (path / name).touch()
