"""The decorator that takes the place of `hydra.main`."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gridtrain.cli.running import exit_status, status_of, train
from gridtrain.errors import InputError
from gridtrain.grid.config_keys import OURS
from gridtrain.grid.keys import KEYS, flatten

if TYPE_CHECKING:
    import argparse

    from gridtrain.analysis.results import Results
    from gridtrain.cli.app.command import Asked
    from gridtrain.task.config.source import Config

_HELP = """
== gridtrain ==
With -m, the jobs of a sweep train together. gridtrain's own keys start with gridtrain., as in
gridtrain.out=runs/a or gridtrain.search=halving. `gridtrain --help` lists them."""
_OUR_KEY = re.compile(rf"(?<![\w./'\"-])({'|'.join(re.escape(k) for k in KEYS if k != 'seed')})=")


def main(
    config_path: str | None = None,
    config_name: str | None = None,
    version_base: str | None = None,
    execution_whitelist: Any = None,
    *,
    seed_key: str | None = None,
    **keys: Any,
) -> Callable[[Any], App]:
    """Makes a task the entry point of a Hydra app, whose `-m` sweeps then train together.

    Args:
        config_path: The folder of your configs, relative to the file that calls this.
        config_name: The primary config, without `.yaml`.
        version_base: Is accepted as `hydra.main` takes it. Hydra's current behaviour applies.
        execution_whitelist: From Hydra 1.4 on, the targets that `instantiate` may build.
        seed_key: The path of the config's seed, if that is not a top-level `seed`.
        **keys: Defaults for gridtrain's keys, as `gt.run` takes them. A value may follow the
            config, as in `steps="${train.steps}"`.

    Returns:
        A decorator for a function, a `Program` or a `Task`. Each function of those that has an
        argument named `cfg` or `config` gets the member's config. To call the result with no
        arguments runs the command line, and returns the `Results`.

    Examples:
        >>> import gridtrain as gt
        >>> @gt.main(config_path="conf", config_name="config")
        ... def train(key, cfg):
        ...     return {"loss": cfg["optim"]["lr"]}
        >>> train(None, {"optim": {"lr": 0.1}})
        {'loss': 0.1}
    """
    file = inspect.stack(0)[1].filename
    place = _Place(file, config_path, config_name, seed_key, execution_whitelist)
    return lambda task: App(task, place, flatten(keys))


class _Place(NamedTuple):
    """Where an app's configs are, and how they are read."""

    file: str
    path: str | None
    name: str | None
    seed_key: str | None
    whitelist: Any


class App:
    """A task with its config tree. Called with arguments, it is the task's own function."""

    def __init__(self, task: Any, place: _Place, keys: Mapping[str, Any]) -> None:
        if callable(task):
            functools.update_wrapper(self, task)
        self.__gridtrain_task__, self._place, self._keys = task, place, keys

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if arguments or keywords:
            return self.__gridtrain_task__(*arguments, **keywords)
        results = None

        def act() -> int:
            nonlocal results
            results = self._run(sys.argv[1:])
            return status_of(results)

        status = exit_status(act)
        if status:
            sys.exit(status)
        return results

    def _run(self, argv: list[str]) -> Results | None:
        from gridtrain.cli.app.command import to_command
        from gridtrain.cli.flags import only_prints, parse_flags

        flags = parse_flags(argv)
        if only_prints(flags):
            self._print(flags)
            return None
        command = to_command(
            self._read(flags), self.__gridtrain_task__, self._place.seed_key, self._keys
        )
        module = getattr(sys.modules["__main__"].__spec__, "name", None)
        script = ["-m", module.removesuffix(".__main__")] if module else sys.argv[:1]
        try:
            return train(command, argv, script)
        except InputError as error:
            raise InputError(_with_prefixes(str(error))) from error

    def _loader(self, flags: argparse.Namespace) -> Any:
        from gridtrain.cli.config.sweeper import offer_optuna
        from gridtrain.cli.hydra_internals import AppLoader, app_search_path, start_hydra

        start_hydra(Path(self._place.file).stem)
        offer_optuna()
        path = flags.config_path or self._place.path
        return AppLoader(app_search_path(self._place.file, path, flags.config_dir))

    def _read(self, flags: argparse.Namespace) -> Asked:
        from gridtrain.cli.app.command import read

        return read(
            self._loader(flags), flags.config_name or self._place.name, flags, self._place.whitelist
        )

    def _print(self, flags: argparse.Namespace) -> None:
        """Answers `--help`, `--cfg` and the like for the sweep's first member."""
        from gridtrain.cli.app.command import first_config
        from gridtrain.cli.flags import print_config
        from gridtrain.cli.hydra_internals import complete

        name = flags.config_name or self._place.name
        if flags.shell_completion:
            complete(self._loader(flags), name, flags.overrides)
            return
        asked = self._read(flags)
        config, words = first_config(asked)
        print_config(asked.tree.loader, name, config, words, flags)
        if flags.help:
            print(_HELP)

    def config_of(self, command: Sequence[str], compositions: Mapping[str, Any]) -> Config:
        """The config of a stored command, from this app's own tree and no other that it names."""
        from gridtrain.cli.flags import parse_flags

        flags = parse_flags(command)
        if flags.config_path or flags.config_dir or "hydra.searchpath" in " ".join(command):
            raise InputError(
                "the run was started with configs from another folder, and gt.open follows no "
                "path that a run names. Pass the config as config=."
            )
        return self._read(flags).config(self._place.seed_key, compositions)


def _with_prefixes(message: str) -> str:
    """Spells gridtrain's keys as they are typed here. The user's own source lines stay."""
    lines = message.split("\n")
    return "\n".join(
        line if line.startswith("  at ") else _OUR_KEY.sub(rf"{OURS}\1=", line) for line in lines
    )
