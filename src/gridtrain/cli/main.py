"""The entry point: pick the action, and turn errors into a message and an exit status."""

import os
import re
import signal
import sys
from collections.abc import Sequence

from gridtrain.errors import InputError, Interrupted, RunError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command line, and returns its exit status."""
    if os.getcwd() not in sys.path:  # as under `python -m`, so that `_target_` modules import
        sys.path.insert(0, os.getcwd())
    try:
        status = _act([*map(_unquoted, sys.argv[1:] if argv is None else argv)])
        sys.stdout.flush()
    except (InputError, RunError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"error: {_printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as error:
        return 128 + (error.signal_number if isinstance(error, Interrupted) else signal.SIGINT)
    except BrokenPipeError:
        # Python flushes stdout once more on its way out, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13  # SIGPIPE, which Windows has no name for
    return status


def _unquoted(word: str) -> str:
    """cmd.exe passes on the single quotes of `'seed=range(3)'`. No key starts with one."""
    return word[1:-1] if re.fullmatch(r"'[^'=]+=.*'", word) else word


def _act(argv: list[str]) -> int:
    if argv and argv[0] in ("show", "report"):
        from gridtrain.cli.stored import revisit

        revisit(argv[0], argv[1:])
        return 0

    from gridtrain.cli.flags import only_prints, parse_flags, print_info

    flags = parse_flags(argv)
    if only_prints(flags):
        print_info(flags)
        return 0
    return _train(argv)


def _train(argv: list[str]) -> int:
    from gridtrain.cli.command import parse
    from gridtrain.cli.hydra_job import as_hydra_job, names_launcher

    command = parse(argv)

    from gridtrain.analysis.results import Results
    from gridtrain.analysis.terminal import print_results
    from gridtrain.grid.options import Options
    from gridtrain.runner.run_info import Origin
    from gridtrain.runner.sweep import run_sweep

    origin = Origin(command=argv, config=command.config, cwd=os.getcwd())

    def train(options: Options) -> Results | None:
        make_executor = None
        if names_launcher(command):
            from gridtrain.cli.launcher import executor_for

            make_executor = executor_for(command)
        return run_sweep(
            command.task, command.grid, options, origin=origin, make_executor=make_executor
        )

    results = as_hydra_job(command, train)
    if results is None:
        return 0
    print_results(results.view)
    statuses = set(results.view.grid.status)
    return int(
        "failed" in statuses or statuses == {"diverged"} or bool(results.view.info["unwritten"])
    )


def _printable(message: str) -> str:
    """Escapes control characters, so that the user's text cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
