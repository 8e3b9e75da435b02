"""Hydra's flags, and those that only print: help, the config, info and shell completion."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import hydra
from omegaconf import DictConfig

import gridtrain
from gridtrain.cli.config.composer import Composer, hydra_errors
from gridtrain.cli.config.display import as_config, with_hydra
from gridtrain.cli.config.variants import expand
from gridtrain.cli.hydra_internals import AppLoader, ConfigPrinter, complete, get_args_parser
from gridtrain.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See gridtrain --help.")


def _parser() -> argparse.ArgumentParser:
    """Hydra's own parser, which raises where that one would exit."""
    parser = _Parser(
        "gridtrain",
        parents=[get_args_parser()],
        add_help=False,
        allow_abbrev=False,
        conflict_handler="resolve",
    )
    version = f"gridtrain {gridtrain.__version__}, Hydra {hydra.__version__}"
    parser.add_argument("--version", action="version", version=version)
    return parser


def parse_flags(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with the other words as `overrides`. They may come in any order."""
    flags, unknown = _parser().parse_known_intermixed_args(argv)
    if unknown:
        raise InputError(
            f"unknown flag {unknown[0]}. Keys are set without dashes, as in lr=0.01. "
            "See gridtrain --help."
        )
    if getattr(flags, "experimental_rerun", None):  # Hydra 1.4 has no such flag
        raise InputError("--experimental-rerun is not supported. Repeat the command with its out=.")
    if flags.resolve and not (flags.cfg or flags.help):
        raise InputError("--resolve goes with --cfg or --help, as in --cfg job --resolve.")
    return flags


def only_prints(flags: argparse.Namespace) -> bool:
    """Whether the command prints something instead of training."""
    return any((flags.help, flags.hydra_help, flags.cfg, flags.info, flags.shell_completion))


def print_info(flags: argparse.Namespace) -> None:
    """Prints what the flags ask for."""
    composer = Composer(flags)
    if flags.shell_completion:
        with hydra_errors():
            complete(composer.loader, composer.name, flags.overrides)
        return

    variants = expand(composer)
    config = as_config(variants, [variant.values for variant in variants])
    whole = with_hydra(config, variants[0].composed.hydra)
    words = composer.overrides(variants[0].choices)
    print_config(composer.loader, composer.name, whole, words, flags)


def print_config(
    loader: AppLoader,
    name: str | None,
    config: DictConfig,
    words: list[str],
    flags: argparse.Namespace,
) -> None:
    """Has Hydra print what the flags ask for, with `config` in place of the one it composes."""
    hydra, flags.overrides = ConfigPrinter(loader, config), words
    with hydra_errors():
        if flags.help:
            hydra.app_help(name, _parser(), flags)
        elif flags.hydra_help:
            hydra.hydra_help(name, _parser(), flags)
        elif flags.cfg:
            hydra.show_cfg(name, words, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, name, words)
