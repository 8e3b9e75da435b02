"""The entry point, which picks the action."""

import os
import re
import sys
from collections.abc import Sequence

from gridtrain.cli.running import exit_status, status_of, train


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command line, and returns its exit status."""
    if os.getcwd() not in sys.path:  # as under `python -m`, so that `_target_` modules import
        sys.path.insert(0, os.getcwd())
    return exit_status(lambda: _act([*map(_unquoted, sys.argv[1:] if argv is None else argv)]))


def _unquoted(word: str) -> str:
    """cmd.exe passes on the single quotes of `'seed=range(3)'`. No key starts with one."""
    return word[1:-1] if re.fullmatch(r"'[^'=]+=.*'", word) else word


def _act(argv: list[str]) -> int:
    if argv and argv[0] in ("show", "report"):
        from gridtrain.cli.stored import revisit

        revisit(argv[0], argv[1:])
        return 0
    if argv and argv[0] == "export":
        from gridtrain.cli.export import export

        export(argv[1:])
        return 0

    from gridtrain.cli.flags import only_prints, parse_flags, print_info

    flags = parse_flags(argv)
    if only_prints(flags):
        print_info(flags)
        return 0
    from gridtrain.cli.command import parse

    command = None
    if flags.config_dir or flags.config_path:
        from gridtrain.cli.app.named_task import command_for_config

        command = command_for_config(flags)
    return status_of(train(command or parse(argv), argv))
