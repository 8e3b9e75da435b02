"""The best config as a sweep file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gridtrain.analysis.ranking import RankedConfig
from gridtrain.store.files import replace_file
from gridtrain.store.view import RunView


def write_best_yaml(view: RunView, configs: Sequence[RankedConfig], path: Path) -> None:
    """Writes the first of `configs`. If none has a result, removes what an earlier run left."""
    if not configs or not configs[0].has_result:
        path.unlink(missing_ok=True)
        return
    best = configs[0]
    lines = ["# The best config of this run."]
    if view.info.get("command") is None:
        lines.append(
            "# It was run from Python: pass these settings to gt.Grid, with the same task."
        )
    else:
        lines.append("# Train it again with: gridtrain sweep=<this folder>/best.yaml")
    for key, value in best.settings.items():
        if key == "seed":
            value = list(dict.fromkeys(member.settings[key] for member in best.members))
        if key != "data.fold":
            lines.append(f"{key}: {_yaml(value)}")
    with replace_file(path) as file:
        file.write("\n".join(lines) + "\n")


def _yaml(value: Any) -> str:
    if isinstance(value, float):  # YAML 1.1 reads 1e-05 as text, and 1.0e-05 as a number
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return json.dumps(value, ensure_ascii=False)
