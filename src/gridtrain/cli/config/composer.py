"""Hydra's composition, done once for each combination of config-group choices."""

import argparse
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.config.branches import DELETED, NAMED, Setting, is_hydra, without_name
from gridtrain.cli.config.sources import BUILT_IN, GROUPS, places
from gridtrain.cli.config.sweeper import offer_optuna
from gridtrain.cli.hydra_internals import ConfigLoader, FileConfigSource, start_hydra
from gridtrain.errors import InputError, suggest
from gridtrain.grid.keys import flatten

_LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}


@contextlib.contextmanager
def hydra_errors(subject: str = "") -> Iterator[None]:
    """Turns what Hydra raises for a bad config into an InputError. It can be of any type."""
    try:
        yield
    except (InputError, BrokenPipeError):
        raise
    except Exception as error:
        causes = (str(cause) for cause in (error, error.__cause__) if cause is not None)
        lines = "\n".join(causes).split("\nConfig search path")[0].splitlines()
        noise = ("full_key:", "object_type=", "reference_type=", "See https://")
        kept = (" ".join(line.split()) for line in lines if not line.strip().startswith(noise))
        message = subject + " ".join(dict.fromkeys(filter(None, kept)))
        for launcher, extra in _LAUNCHER_EXTRAS.items():
            if f"Could not find 'hydra/launcher/{launcher}'" in message:
                message = (
                    f"hydra/launcher={launcher}: its plugin is not installed. Install it with: "
                    f"pip install 'gridtrain[{extra}]'"
                )
        raise InputError(message) from error


class Composer:
    """The configs that one command line can reach."""

    def __init__(self, flags: argparse.Namespace) -> None:
        start_hydra("gridtrain")
        offer_optuna()
        self.name: str = flags.config_name or "config"
        self.words = [word for word in flags.overrides if not is_hydra(word)]
        self.hydra_words = [word for word in flags.overrides if is_hydra(word)]
        for word in self.hydra_words:
            if word.lstrip("+").startswith("hydra.sweeper.params"):  # Hydra would crash
                raise InputError(f"{word}: on the command line, an axis is just lr=0.1,0.01.")
        self._composed: dict[str, DictConfig] = {}
        with hydra_errors():
            self.loader = ConfigLoader(places(flags.config_path, flags.config_dir))
            words = [] if flags.shell_completion else self.hydra_words
            self._repository = self.loader.open_repository(self.name, words)
        if not self._repository.config_exists(self.name):
            raise InputError(
                f"--config-name {self.name}: there is no such config. "
                "Name the folder that holds it with --config-dir."
            )
        self.is_built_in = self.find(".", self.name) == BUILT_IN / "config.yaml"

    def is_group(self, key: str) -> bool:
        """Whether `key=name` picks a config."""
        return self._repository.group_exists(key.partition("@")[0])

    def is_choice(self, key: str, value: Any) -> bool:
        """Whether this setting is for Hydra. With a loss/ folder, loss=mse is still a name."""
        if key in NAMED and key not in GROUPS:
            return self._repository.config_exists(f"{key}/{value}")
        return self.is_group(key)

    def options(self, group: str) -> list[str]:
        """The configs in a group."""
        return self._repository.get_group_options(group.partition("@")[0])

    def find(self, group: str, option: str) -> Path | None:
        """The file of an option, if it has one."""
        name = f"{group}/{option.removesuffix('.yaml')}.yaml"
        for source in self._repository.get_sources():
            if isinstance(source, FileConfigSource) and source.is_config(name):
                return Path(source.path, name)
        return None

    def overrides(self, choices: Mapping[str, Setting]) -> list[str]:
        """Hydra's words for these choices, followed by those typed for Hydra itself."""
        return [self._word(group, choice) for group, choice in choices.items()] + self.hydra_words

    def compose(self, choices: Mapping[str, Setting], hydra_keys: Mapping[str, Any]) -> DictConfig:
        """The config with its `hydra` node, which takes `hydra_keys` unless they were typed."""
        overrides = self.overrides(choices)
        name = repr((sorted(overrides), hydra_keys))
        if name not in self._composed:
            typed = {word.partition("=")[0].lstrip("+~") for word in self.hydra_words}
            with hydra_errors():
                config = self.loader.load_configuration(self.name, overrides, RunMode.RUN)
                for key, value in hydra_keys.items():
                    if key not in typed:
                        OmegaConf.update(config, key, value, force_add=True)
            config.hydra.job.num, config.hydra.job.id = 0, "0"
            config.hydra.runtime.output_dir = "${oc.select:out}"
            record_words(config.hydra, self.words)
            self._composed[name] = config
        return self._composed[name]

    def keys_of_own_files(self, choices: Mapping[str, Setting]) -> set[str]:
        """The keys that the user's configs set, and not only gridtrain's."""
        keys: set[str] = set()
        with hydra_errors():
            found = self.loader.compute_defaults_list(
                self.name, self.overrides(choices), RunMode.RUN
            )
            for default in found.defaults:
                file = self._repository.load_config(default.config_path)
                if file.provider != "gridtrain" and OmegaConf.is_dict(file.config):
                    content: Any = OmegaConf.to_container(file.config)
                    keys.update(flatten(content, f"{default.package}." if default.package else ""))
        return {*map(without_name, keys)}

    def _word(self, group: str, choice: Setting) -> str:
        if choice.value is DELETED or (choice.value is None and group not in GROUPS):
            return f"~{group}"
        option = str(choice.value)
        if group == "data" and not self.find(group, option) and Path(option).is_file():
            raise InputError(f"data={option}: to read a file, write data=file data.path={option}.")
        if not self._repository.config_exists(f"{group.partition('@')[0]}/{option}"):
            hint = suggest(option, self.options(group))
            if group in GROUPS:
                hint += f" Your own goes by its import path, as in {group}=my_module.make_{group}."
            raise InputError(f"{group}={option}: unknown {group}. {hint}")
        added = group not in self._listed if group in NAMED else choice.added
        return f"{'+' * added}{group}={QuotedString(option, Quote.single).with_quotes()}"

    @functools.cached_property
    def _listed(self) -> set[str]:
        """The groups in the primary config's defaults list."""
        if self.is_built_in:
            return set(GROUPS)
        with hydra_errors():
            found = self.loader.compute_defaults_list(self.name, self.hydra_words, RunMode.MULTIRUN)
        return set(found.overrides.known_choices)


def record_words(hydra: DictConfig, words: Sequence[str]) -> None:
    """Puts every typed word in `${hydra:...}`, as Hydra itself has not seen their values."""
    naming = hydra.job.config.override_dirname
    kept = (word for word in words if word.split("=")[0].lstrip("+~") not in naming.exclude_keys)
    with hydra_errors():
        hydra.overrides.task = [*words]
        hydra.job.override_dirname = naming.item_sep.join(sorted(kept)).replace("=", naming.kv_sep)
