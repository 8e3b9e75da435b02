"""Every private name of Hydra's that gridtrain uses. Check these first when Hydra is upgraded."""

import contextlib
import copy
import os
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import hydra
import omegaconf
from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import (
    create_automatic_config_search_path,
    create_config_search_path,
    get_args_parser,
)
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf

__all__ = ["Callbacks", "FileConfigSource", "get_args_parser"]

parse_header = ConfigSource._get_header_dict
"""Reads the `# @package` line of a config's text."""

unquote = Override._convert_value
"""Turns a parsed override's value into plain Python."""

register_resolver: Callable[..., None] = (
    OmegaConf.register_new_resolver
    if omegaconf.__version__.startswith("2.3")
    else OmegaConf.register_resolver
)
"""The spelling that is not deprecated in this version of OmegaConf."""


def start_hydra(job_name: str) -> None:
    """Sets the process up as `hydra.main` does."""
    if hydra.__version__.startswith("1.3"):  # later ones warn of it
        version.setbase("1.3")
    setup_globals()
    # Hydra keeps one time per config, and a sweep has many configs.
    register_resolver("now", _now(datetime.now()), replace=True)
    JobRuntime().set("name", job_name)


def allowing(targets: Any) -> contextlib.AbstractContextManager[Any]:
    """Limits what `instantiate` may build, which Hydra can from 1.4 on. "any" sets no limit."""
    if targets is None or not hasattr(hydra.utils, "execution_whitelist"):
        return contextlib.nullcontext()
    utils: Any = hydra.utils
    is_any = isinstance(targets, str) and targets == "any"
    return utils.execution_whitelist(utils.UNSAFE_DISABLE_EXECUTION_CHECKS if is_any else targets)


def _now(time: datetime) -> Callable[[str], str]:
    return lambda pattern: time.strftime(pattern)


def app_search_path(file: str, config_path: str | None, config_dir: str | None) -> ConfigSearchPath:
    """Where `hydra.main` would look, if it were called in this file."""
    path = create_automatic_config_search_path(file, None, config_path)
    if config_dir:
        place = f"file://{os.path.abspath(config_dir)}"
        path.prepend("command-line", place, SearchPathQuery("schema"))
    return path


class AppLoader(ConfigLoaderImpl):
    """Hydra's loader, which also tells what its groups are."""

    def open_repository(self, config_name: str | None, overrides: list[str]) -> Any:
        """The configs and groups in reach, with those that `hydra.searchpath` adds."""
        return self._parse_overrides_and_create_caching_repo(config_name, overrides)[1]


class ConfigLoader(AppLoader):
    """Hydra's loader, which looks in `places`, as (provider, source, path), in their order."""

    def __init__(self, places: Iterable[tuple[str, type[ConfigSource], str]]) -> None:
        path: ConfigSearchPath = create_config_search_path(None)
        for provider, source, place in places:
            SourcesRegistry.instance().register(source)
            path.prepend(provider, f"{source.scheme()}://{place}", SearchPathQuery("schema"))
        super().__init__(path)


class _CompletingLoader(ConfigLoaderImpl):
    """Skips the axes among the words typed so far, which Hydra would refuse."""

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str], *_: Any, **__: Any
    ) -> Any:
        return super()._parse_overrides_and_create_caching_repo(config_name, _choices(overrides))

    def parse_overrides(self, config_name: str | None, words: list[str], **keywords: Any) -> Any:
        """Hydra 1.4 comes here first."""
        return super().parse_overrides(config_name, _choices(words), **keywords)  # type: ignore[misc]


def _choices(words: list[str]) -> list[str]:
    return [word for word in words if re.fullmatch(r"\+?[\w/@]+=[\w/.]+", word, re.A)]


def complete(loader: AppLoader, config_name: str | None, words: list[str]) -> None:
    """Answers `--shell-completion`."""
    hydra = Hydra("gridtrain", _CompletingLoader(loader.get_search_path()))
    hydra.shell_completion(config_name, words)


class ConfigPrinter(Hydra):
    """Hydra's `--help`, `--cfg` and `--info`, which show `config` in place of one job's."""

    def __init__(self, loader: AppLoader, config: DictConfig) -> None:
        super().__init__(JobRuntime().get("name"), loader)
        self._shown = config

    def compose_config(self, *args: Any, **kwargs: Any) -> DictConfig:
        if kwargs.get("with_log_configuration"):
            super().compose_config(*args, **kwargs)  # sets up the log that --info prints to
        return copy.deepcopy(self._shown)
