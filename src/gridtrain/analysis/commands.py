"""A run's own command, with other values for some of its keys."""

import os
import re
from collections.abc import Collection, Mapping

from gridtrain.analysis.shell import shell_command
from gridtrain.grid.config_keys import OURS, path_of
from gridtrain.store.info import RunInfo
from gridtrain.text import override_value


def typed_key(info: RunInfo, key: str, *, is_setting: bool = False) -> str:
    """A key as the run's command takes it. Under `gt.main`, gridtrain's own have a prefix."""
    if not info["script"]:
        return key
    stored = info.get("stored_names", {}).get(key, key) if is_setting else key
    return path_of(stored) or OURS + stored


def _not_overwriting(info: RunInfo) -> dict[str, str]:
    """The change that turns off an `overwrite` which was set in a file, and not typed."""
    key = typed_key(info, "overwrite")
    is_typed = any(word.lstrip("+").startswith(f"{key}=") for word in info["command"] or ())
    return {key: "false"} if info["options"]["overwrite"] and not is_typed else {}


def continuing_command(info: RunInfo, changes: Mapping[str, str] | None = None) -> str | None:
    """The run's own command into the same folder, with any `changes`. None for a Python run."""
    if info["command"] is None:
        return None
    # The command may name files and modules that are found only from where it was first run.
    folder = info["cwd"] if info["cwd"] and os.path.isdir(info["cwd"]) else None
    if folder and os.path.samefile(folder, ".") and not info.get("is_read_elsewhere"):
        folder = None
    changes, out = dict(changes or {}), info["out"]
    if out is not None:
        out = os.path.abspath(os.path.expanduser(out)) if folder else out
        changes[typed_key(info, "out")] = override_value(out)
    # To overwrite would delete what is to be continued.
    changes |= _not_overwriting(info)
    return changed_command(info, changes, [typed_key(info, "overwrite")], folder)


def changed_command(
    info: RunInfo, changes: Mapping[str, str], without: Collection[str], folder: str | None = None
) -> str:
    """The line to type. Keys are as `typed_key` gives them, and values as Hydra reads them."""
    words, given = [], set()
    for word in info["command"] or ():
        match = re.match(r"\+{0,2}(\w[\w./@]*)=", word)
        key = match[1] if match else ""
        if key in without:
            continue
        given.add(key)
        words.append(match[0] + changes[key] if match and key in changes else word)
    words += [f"{key}={value}" for key, value in changes.items() if key not in given]
    return shell_command(words, folder, info["script"])
