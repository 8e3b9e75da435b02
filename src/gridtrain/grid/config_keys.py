"""The names that the user's own config has among a member's settings.

Every name in that config is the user's, so its paths get a prefix, and `cfg.steps` is not `steps`.
A member has a setting only for each path that the grid sets. store/naming.py takes the prefix off
again for readers.
"""

from collections.abc import Collection

PREFIX = "cfg."
CONFIG = "cfg.@config"
"""The setting that holds the config itself, as a `task.config.source.Config`."""
SEED = "cfg.@seed"
"""The member's seed once more, for the config. Unlike `seed`, it can reach code as a plain int."""
ARGUMENTS = ("cfg", "config")
"""A function gets the config under either of these names."""
OURS = "gridtrain."
"""What gridtrain's keys start with where they stand among the config's."""


def argument_names(keys: Collection[str]) -> set[str]:
    """The arguments that these settings can fill."""
    names = {*keys, *(key.partition(".")[0] for key in keys)}
    return names | {*ARGUMENTS} if CONFIG in keys else names


def path_of(key: str) -> str | None:
    """The path in the config that a setting is for, if it is for one."""
    is_path = key.startswith(PREFIX) and key not in (CONFIG, SEED)
    return key.removeprefix(PREFIX) if is_path else None
