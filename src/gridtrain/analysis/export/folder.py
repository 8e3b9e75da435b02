"""Writes an export: the weights, the settings and, where there is a model, what predicts."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import safetensors.numpy
import yaml

import gridtrain
from gridtrain.analysis.export.encoder_code import encoder_package
from gridtrain.analysis.export.functions import serialized
from gridtrain.data.splits import count_bytes, take_rows
from gridtrain.errors import InputError
from gridtrain.grid.ids import to_json
from gridtrain.grid.rules import format_size
from gridtrain.jax_config import x64_if
from gridtrain.jaxprs.rows import FEW
from gridtrain.task.trees import zeros_as_described

if TYPE_CHECKING:
    from gridtrain.analysis.trained import Trained

_OURS = re.compile(
    r"weights\.safetensors|config\.yaml|(model|classify|probabilities)\.jax|predict\.py"
    r"|preprocessing\.json|requirements\.txt|encoder_[0-9a-f]{8}|__pycache__"
)
_MOST_BYTES = 2_000_000_000
"""model.jax holds the weights, and is a flatbuffer, which has 31 bits for its size."""

Files = dict[Path, bytes | bytearray | str]


def write_export(members: Sequence["Trained"], folder: Path, inputs: Any, averages: bool) -> Path:
    """Exports a member or an ensemble. `inputs` are raw rows, or None for the stored shapes."""
    _check_is_free(folder)
    with x64_if(members[0].is_double):
        examples = [_example(member, inputs) for member in members]
        weights = {
            f"{member.id}/{name}" if len(members) > 1 else name: np.asarray(array, order="C")
            for member, example in zip(members, examples, strict=True)
            for name, array in member.own_weights(example).items()
        }
        files: Files = {Path("config.yaml"): _config(members, weights)}
        if examples[0] is not None:
            _check_size(weights)
            files |= _predicting(members, examples, averages)
    files[Path("weights.safetensors")] = safetensors.numpy.save(weights)
    try:
        _replace(folder, files)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written: {error.strerror}. Choose another."
        ) from error
    return folder


def _check_is_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Export to a new or empty folder.")
    names = sorted(os.listdir(folder)) if folder.exists() else []
    is_export = {"weights.safetensors", "config.yaml"} <= {*names}
    others = [name for name in names if not (is_export and _OURS.fullmatch(name))]
    if others:
        raise InputError(
            f"{folder} has {others[0]}, which is no part of an export. Choose an empty folder."
        )


def _check_size(weights: Mapping[str, np.ndarray]) -> None:
    size = count_bytes(weights)
    if size > _MOST_BYTES:
        raise InputError(
            f"the weights take {format_size(size)}, and the limit of an export is "
            f"{format_size(_MOST_BYTES)}. Export fewer members, or save member.params yourself."
        )


def _example(member: "Trained", inputs: Any) -> Any:
    """A few prepared rows, or None for a member that has no model which is called on inputs."""
    manifest, encoder = member.manifest, member.encoder
    if inputs is not None:
        return take_rows(member.prepared(inputs), np.zeros(FEW, int))
    if not manifest or "inputs" in manifest:
        return manifest.get("inputs") and zeros_as_described(manifest["inputs"], FEW)
    shape = (sum(each.width for each in encoder.features),) if encoder.features else encoder.shape
    if shape is None:
        raise InputError(
            f"{member.id} was stored without the shape of its inputs. In Python, pass a few rows: "
            "member.export(folder, inputs=x[:2])."
        )
    return np.zeros((FEW, *shape), float if member.is_double else np.float32)


def _predicting(members: Sequence["Trained"], examples: Sequence[Any], averages: bool) -> Files:
    """The files of predict.py. Members of different folds each prepare their inputs as they did."""
    encoders = list(dict.fromkeys(member.encoder for member in members))
    encoder_of = [encoders.index(member.encoder) for member in members]
    distinct = [examples[encoder_of.index(at)] for at in range(len(encoders))]
    package, code = encoder_package()
    classes = members[0].classes
    about = {
        "package": package,
        "encoders": [encoder.to_json() for encoder in encoders],
        "classes": None if classes is None else classes.tolist(),
        "float64": members[0].is_double,
    }
    files: dict[str, Any] = {
        **serialized(members, distinct, encoder_of, averages),
        "predict.py": Path(__file__).with_name("predict.py").read_bytes(),
        "preprocessing.json": json.dumps(about, indent=1),
        "requirements.txt": f"jax>={jax.__version__}\nflatbuffers  # JAX reads model.jax with it\n",
    }
    return {**{Path(name): content for name, content in files.items()}, **code}


def _config(members: Sequence["Trained"], weights: Mapping[str, np.ndarray]) -> str:
    def about(member: "Trained") -> dict[str, Any]:
        found = {"member": member.id, "step": member.step, "settings": to_json(member.settings)}
        config = member.plain_config
        return found if config is None else found | {"config": config}

    first, classes = members[0], members[0].classes
    config: dict[str, Any] = (
        about(first) if len(members) == 1 else {"members": [*map(about, members)]}
    )
    if first.encoder.features:
        config["columns"] = [feature.name for feature in first.encoder.features]
    if classes is not None:
        config["classes"] = classes.tolist()
    config["weights"] = [*weights]
    config["versions"] = {"gridtrain": gridtrain.__version__, "jax": jax.__version__}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _replace(folder: Path, files: Files) -> None:
    """An earlier export goes only once the new one has been written in full."""
    folder.mkdir(parents=True, exist_ok=True)
    old = [*folder.iterdir()]
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        for path, content in files.items():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_bytes(content.encode() if isinstance(content, str) else content)
        for path in old:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in Path(staging).iterdir():
            path.rename(folder / path.name)
