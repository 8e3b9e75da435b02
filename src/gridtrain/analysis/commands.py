"""A run's own command, with other values for some of its keys."""

import re
from collections.abc import Collection, Mapping

from gridtrain.analysis.shell import shell_command
from gridtrain.grid.config_keys import OURS, path_of
from gridtrain.store.info import RunInfo


def typed_key(info: RunInfo, key: str, *, is_setting: bool = False) -> str:
    """A key as the run's command takes it. Under `gt.main`, gridtrain's own have a prefix."""
    if not info["script"]:
        return key
    stored = info.get("stored_names", {}).get(key, key) if is_setting else key
    return path_of(stored) or OURS + stored


def not_overwriting(info: RunInfo) -> dict[str, str]:
    """The change that turns off an `overwrite` which was set in a file, and not typed."""
    key = typed_key(info, "overwrite")
    is_typed = any(word.lstrip("+").startswith(f"{key}=") for word in info["command"] or ())
    return {key: "false"} if info["options"]["overwrite"] and not is_typed else {}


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
