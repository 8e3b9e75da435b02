"""The flags that only print: help, the config, Hydra's info and shell completion."""

import argparse
import copy
import re
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from omegaconf import DictConfig

from gridtrain.cli.arguments import flag_parser
from gridtrain.cli.composer import Composer, hydra_errors
from gridtrain.cli.display import as_config, with_hydra
from gridtrain.cli.variants import expand


class _Shown(Hydra):
    """Hydra, showing the sweep's config where it would compose a job's."""

    config: DictConfig

    def compose_config(self, *args: Any, **kwargs: Any) -> DictConfig:
        if kwargs.get("with_log_configuration"):
            super().compose_config(*args, **kwargs)  # sets up the log that --info prints to
        return copy.deepcopy(self.config)


class _CompletingLoader(ConfigLoaderImpl):
    """Skips the axes among the words typed so far, which Hydra would refuse."""

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> Any:
        choices = [word for word in overrides if re.fullmatch(r"\+?[\w/@]+=[\w/.]+", word, re.A)]
        return super()._parse_overrides_and_create_caching_repo(config_name, choices)


def is_asked_for(flags: argparse.Namespace) -> bool:
    """Whether the command prints something instead of training."""
    return any((flags.help, flags.hydra_help, flags.cfg, flags.info, flags.shell_completion))


def show(flags: argparse.Namespace) -> None:
    """Prints what the flags ask for."""
    composer = Composer(flags)
    if flags.shell_completion:
        loader = _CompletingLoader(composer.loader.get_search_path())
        with hydra_errors():
            Hydra("gridtrain", loader).shell_completion(composer.name, flags.overrides)
        return

    variants = expand(composer)
    hydra = _Shown("gridtrain", composer.loader)
    config = as_config(variants, [variant.values for variant in variants])
    hydra.config = with_hydra(config, variants[0].composed.hydra)
    flags.overrides = composer.overrides(variants[0].choices)
    with hydra_errors():
        if flags.help:
            hydra.app_help(composer.name, flag_parser(), flags)
        elif flags.hydra_help:
            hydra.hydra_help(composer.name, flag_parser(), flags)
        elif flags.cfg:
            hydra.show_cfg(composer.name, flags.overrides, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, composer.name, flags.overrides)
