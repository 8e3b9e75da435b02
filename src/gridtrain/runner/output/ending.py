"""The last lines of a run: what was done, or how to go on."""

from gridtrain.analysis.commands import continuing_command
from gridtrain.grid.options import Options
from gridtrain.runner.output.progress import Console
from gridtrain.store.info import RunInfo
from gridtrain.text import count, duration


def sign_off(console: Console, info: RunInfo, options: Options, *, is_old_kept: bool) -> None:
    """Prints the last lines. `is_old_kept` says that `overwrite=true` has deleted nothing."""
    if is_old_kept:
        console.say(f"nothing was trained, so the run in {options.out} was not overwritten.")
    elif not info["finished"]:
        console.say(how_to_continue(options, info))
    else:
        console.note(_closing_line(info, options))
        if info["unwritten"]:
            names = ", ".join(info["unwritten"])
            but = " without overwrite" if options.overwrite else ""
            console.say(
                f"warning: out of date in {options.out}: {names}. Every member is saved, so the "
                f"same command{but} only writes the tables."
            )


def how_to_continue(options: Options, info: RunInfo) -> str:
    """What to tell the user of a run that a signal has ended."""
    if not options.out:
        return "interrupted. With out=false nothing is kept to continue from."
    if info["command"] is None:
        but = " and without overwrite" if options.overwrite else ""
        return f"interrupted, and saved. To continue, call again with out={options.out!r}{but}."
    return f"interrupted, and saved. To continue:\n  {continuing_command(info)}"


def _closing_line(info: RunInfo, options: Options) -> str:
    where = f" Results are in {options.out}." if options.out else " Nothing is kept on disk."
    if not info["member_steps"]:
        return f"nothing was trained.{where}"
    work, seconds = count(info["member_steps"], "member-step"), info["seconds"]
    rate = info["member_steps"] / max(seconds["train"], 1e-3)
    return f"{work} in {duration(seconds['total'])}, at {rate:,.0f}/s once compiled.{where}"
