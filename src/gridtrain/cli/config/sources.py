"""Where Hydra looks for configs."""

from collections.abc import Iterator
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.config.yaml_file import parse_yaml, read_text
from gridtrain.cli.hydra_internals import FileConfigSource, parse_header
from gridtrain.errors import InputError
from gridtrain.grid.keys import KEYS

_PACKAGE = Path(__file__).resolve().parents[2]
BUILT_IN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
"""A wheel holds conf/ inside the package, and a checkout beside src/."""

GROUPS = {"model": "mlp", "data": "digits", "optimizer": "adamw"}
"""The parts that are config groups, each with its default."""

BLANK = "_target_"
"""The option of a part that sets nothing, and so leaves the field to a `_target_`."""

# Only for help, completion and glob(), which must not import Optax. Other names work too.
OPTIMIZERS = """
    adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb lars
    lbfgs lion nadam nadamw noisy_sgd novograd optimistic_adam optimistic_adam_v2
    optimistic_gradient_descent polyak_sgd radam rmsprop rprop sgd sign_sgd signum sm3 yogi
""".split()  # noqa: SIM905


class FolderSource(FileConfigSource):
    """A folder of configs, read as sweep files are: in any common encoding."""

    @staticmethod
    def scheme() -> str:
        return "folder"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")
        # Hydra only picks the sweep. It could not merge `optimizer: [sgd, adamw]` into a config.
        text = "" if config_path.startswith("sweep/") else read_text(path)
        config = parse_yaml(path, text)
        content = OmegaConf.to_container(config)
        if isinstance(content, dict) and path.stem in (content.get("defaults") or ()):
            raise InputError(
                f"{path} takes the place of any built-in config named {path.stem}, so its defaults "
                "cannot list that one. Remove the item, or give the file another name."
            )
        if path == BUILT_IN / "config.yaml":
            config.merge_with(_default_keys())
        return ConfigResult(self.provider, self.full_path(), config, parse_header(text))


def _default_keys() -> DictConfig:
    """The registry's keys at their defaults.

    Those that may clash with a user's own are absent until they are set, so that a clash shows.
    """
    config = OmegaConf.create()
    for name, key in KEYS.items():
        if not key.may_clash:
            OmegaConf.update(config, "schedule.name" if name == "schedule" else name, key.default)
    return config


class LocalSweepSource(FolderSource):
    """Only the sweep/ of a folder, whose other subfolders must not become config groups."""

    @staticmethod
    def scheme() -> str:
        return "sweeps"

    def is_group(self, config_path: str) -> bool:
        return config_path.split("/")[0] in ("", "sweep") and super().is_group(config_path)

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("sweep/") and super().is_config(config_path)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return super().list(config_path, results_filter) if config_path else []


class NameSource(ConfigSource):
    """The options that need no file: any optimizer's name, and any import path."""

    @staticmethod
    def scheme() -> str:
        return "names"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", *GROUPS)

    def is_config(self, config_path: str) -> bool:
        group, _, name = config_path.partition("/")
        is_name = all(word.isidentifier() for word in name.split("."))
        return (
            is_name and group in GROUPS and (group == "optimizer" or "." in name or name == BLANK)
        )

    def load_config(self, config_path: str) -> ConfigResult:
        name = config_path.partition("/")[2]
        config = OmegaConf.create({} if name == BLANK else {"name": name})
        return ConfigResult(self.provider, self.full_path(), config, {"package": None})

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if results_filter == ObjectType.GROUP:
            return [] if config_path else [*GROUPS]
        return OPTIMIZERS if config_path == "optimizer" else []


def places(
    config_path: str | None, config_dir: str | None
) -> Iterator[tuple[str, type[ConfigSource], str]]:
    """Hydra's search path, as (provider, source, path). The first to hold a config gives it."""
    for flag, folder in (("--config-path", config_path), ("--config-dir", config_dir)):
        if folder is not None and not Path(folder).expanduser().is_dir():
            raise InputError(f"{flag} {folder}: there is no such folder.")
    folders = [
        ("working folder", LocalSweepSource, "."),
        ("working folder", LocalSweepSource, "conf"),
        ("main", FolderSource, config_path),
        ("command-line", FolderSource, config_dir),  # in Hydra it is last, and can go unread
        ("gridtrain", FolderSource, BUILT_IN),
    ]
    for provider, source, place in folders:
        found = None if place is None else Path(place).expanduser().resolve()
        if found and found.is_dir():
            yield provider, source, str(found)
    yield "gridtrain", NameSource, ""
