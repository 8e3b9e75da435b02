"""Runs a parsed command, and turns its outcome into a message and an exit status."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from gridtrain.errors import InputError, Interrupted, RunError

if TYPE_CHECKING:
    from gridtrain.analysis.results import Results
    from gridtrain.cli.command import Command
    from gridtrain.grid.options import Options


def exit_status(act: Callable[[], int]) -> int:
    """Does what a command asks for. An error becomes a message, and a status other than 0."""
    try:
        status = act()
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


def train(command: Command, argv: list[str], script: list[str] | None = None) -> Results | None:
    """Runs a sweep as one Hydra job, and prints its results. A dry run has none."""
    from gridtrain.analysis.terminal import print_results
    from gridtrain.cli.hydra_job import as_hydra_job, names_launcher
    from gridtrain.runner.run_info import Origin
    from gridtrain.runner.sweep import run_sweep

    origin = Origin(command=argv, config=command.config, cwd=os.getcwd(), script=script)

    def run(options: Options) -> Results | None:
        make_executor = None
        if names_launcher(command):
            from gridtrain.cli.launcher import executor_for

            make_executor = executor_for(command)
        return run_sweep(
            command.task, command.grid, options, origin=origin, make_executor=make_executor
        )

    results = as_hydra_job(command, run)
    if results is not None:
        print_results(results.view)
    return results


def status_of(results: Results | None) -> int:
    """The exit status of a run that has ended."""
    if results is None:
        return 0
    statuses = set(results.view.grid.status)
    return int(
        "failed" in statuses or statuses == {"diverged"} or bool(results.view.info["unwritten"])
    )


def _printable(message: str) -> str:
    """Escapes control characters, so that the user's text cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
