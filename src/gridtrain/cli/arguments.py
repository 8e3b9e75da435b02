"""Hydra's flags."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import hydra
from hydra._internal.utils import get_args_parser

from gridtrain.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See gridtrain --help.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        try:
            version = metadata.version("gridtrain")
        except metadata.PackageNotFoundError:
            version = "from source"
        print(f"gridtrain {version}, Hydra {hydra.__version__}")
        parser.exit()


def flag_parser() -> argparse.ArgumentParser:
    """Hydra's own parser, which raises where that one would exit."""
    parser = _Parser(
        "gridtrain",
        parents=[get_args_parser()],
        add_help=False,
        allow_abbrev=False,
        conflict_handler="resolve",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="Show the version and exit")
    return parser


def parse_flags(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with the other words as `overrides`. They may come in any order."""
    flags, unknown = flag_parser().parse_known_intermixed_args(argv)
    if unknown:
        raise InputError(
            f"unknown flag {unknown[0]}. Keys are set without dashes, as in lr=0.01. "
            "See gridtrain --help."
        )
    if flags.experimental_rerun:
        raise InputError("--experimental-rerun is not supported. Repeat the command with its out=.")
    if flags.resolve and not (flags.cfg or flags.help):
        raise InputError("--resolve goes with --cfg or --help, as in --cfg job --resolve.")
    return flags
