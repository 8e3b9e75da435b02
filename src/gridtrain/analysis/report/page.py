"""Fills the templates. Every value is escaped, except the assets and the JSON."""

import dataclasses
import functools
import importlib.util
import json
import time
import uuid
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gridtrain.analysis.axes import levels
from gridtrain.analysis.commands import continuing_command
from gridtrain.analysis.leaderboard import Leaderboard, comparison_board, leaderboard
from gridtrain.analysis.report.counts import counts
from gridtrain.analysis.report.data import chart_data
from gridtrain.analysis.report.schedule import schedule_data
from gridtrain.analysis.shell import shell_command, shell_line
from gridtrain.analysis.standing import standing
from gridtrain.analysis.verdict import Verdict, verdict
from gridtrain.errors import RunError
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.winners import of_winners, perturbed_keys
from gridtrain.store.files import replace_file
from gridtrain.store.info import RunInfo, is_running, page_status
from gridtrain.store.view import RunView
from gridtrain.text import count, printable, spell

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = {
    "page": ["text", "data", "selection", "columns", "filter", "table", "memory"],
    "drawing": ["colours", "scales", "key", "marks", "chart", "save"],
    "charts": [
        *("comparison", "rates", "budget", "schedule"),
        *("heatmap", "curves", "profiles", "parallel"),
    ],
    ".": ["main"],
}
"""By folder, in the order in which they run. They share one scope."""
_NOTEBOOK_ROWS = 10
_MOST_ARMS = 200


def write_report(view: RunView, directory: str | Path, drawn: str = "") -> Path:
    """Writes report.html: one file that needs no network. A running command names it `drawn`."""
    view = dataclasses.replace(view, info=view.info | {"is_read_elsewhere": True})
    ranked = of_winners(view)  # a population's members have no settings that last
    configs = standing(ranked)
    judged, ranking = verdict(view, configs), configs.ranking
    data = chart_data(ranked, configs, judged)
    if view.lineage:
        data["schedule"] = schedule_data(view, configs)
    data_text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    scripts = (_ASSETS / f / f"{name}.js" for f, names in _SCRIPTS.items() for name in names)
    page = _templates().get_template("report.html.jinja")
    path = Path(directory) / "report.html"
    place = uuid.uuid4().hex  # stands for Plotly's source
    text = page.render(
        _frame(view.info, directory, drawn),
        counts=counts(view, configs),
        ranked_by=printable(ranking.column),
        aggregate=data["aggregate"],
        direction="lower" if ranking.column_sign == 1 else "higher",
        finished=view.info["finished"],
        failed=bool(view.grid.marked("failed").any()),
        lines=judged.lines,
        comparison=_comparison(configs, judged, _MOST_ARMS),
        is_fresh=bool(judged.comparison and judged.comparison.fresh),
        facts=_facts(view),
        constants=_constants(view),
        data=data_text.replace("<", "\\u003c"),  # no text can close the script element
        plotly=place,
        script="\n".join(script.read_text("utf-8") for script in scripts),
    )
    before, after = text.split(place)
    with replace_file(path) as file:
        file.write(before)
        file.flush()
        file.buffer.write(_plotly_source())  # megabytes, which are slow to decode and encode
        file.write(after)
    return path


def write_placeholder(info: RunInfo, directory: str | Path) -> None:
    """Writes the report.html of a run that has only begun. It stays true if the run is killed."""
    page = _templates().get_template("placeholder.html.jinja")
    with replace_file(Path(directory) / "report.html") as file:
        file.write(page.render(_frame(info | {"is_read_elsewhere": True}, directory, "")))


def _frame(info: RunInfo, directory: str | Path, drawn: str) -> dict[str, Any]:
    """What the report and its placeholder both show."""
    return {
        "title": printable(Path(info["out"] or directory).name or "sweep"),
        "style": (_ASSETS / "report.css").read_text("utf-8"),
        "written": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        "status": json.dumps(page_status(info, drawn)) if is_running(info) else None,
        "watch": (_ASSETS / "watch.js").read_text("utf-8"),
        "resume": printable(continuing_command(info) or ""),
        "redraw": printable(shell_command(["report", str(Path(directory).absolute())])),
    }


def summary_html(view: RunView) -> str:
    """The top of the table and the verdict, with no scripts, in the notebook's own style."""
    ranked = of_winners(view)
    configs = standing(ranked)
    judged, fragment = verdict(view, configs), _templates().get_template("summary.html.jinja")
    return fragment.render(
        board=leaderboard(ranked, configs, _NOTEBOOK_ROWS),
        comparison=_comparison(configs, judged, _NOTEBOOK_ROWS),
        lines=judged.lines,
    )


def _comparison(configs: RankedConfigs, judged: Verdict, most: int) -> Leaderboard | None:
    if judged.comparison is None:
        return None
    return comparison_board(configs, judged.comparison, most)


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _plotly_source() -> bytes:
    """plotly.min.js, read from the package's folder without importing the package."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise RunError("the report needs Plotly. Run `pip install plotly`, or set report=false.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def _facts(view: RunView) -> dict[str, str]:
    info = view.info
    seconds = (info["seconds"]).items()
    command = info["command"]
    program = ["python", *info["script"]] if info["script"] else ["gridtrain"]
    facts = {
        "Command": "run from Python" if command is None else shell_line([*program, *command]),
        "Folder": info["out"] or "",
        "Trained": count(info["member_steps"], "member-step") + " by this command",
        "Groups": f"{info['groups']:,}",
        "Timings": ", ".join(f"{phase} {time:,.2f} s" for phase, time in seconds),
        "Layouts": ", ".join(info["layouts"]),
        "Devices": ", ".join(info["devices"]),
        "Versions": ", ".join(f"{name} {version}" for name, version in info["versions"].items()),
    }
    return {name: printable(text) for name, text in facts.items() if text}


def _constants(view: RunView) -> dict[str, str]:
    """The settings that all members share, as text."""
    table = view.grid.table
    settings = table.settings_of(0) if len(table) else {}
    changing = perturbed_keys(view.lineage) if view.lineage else ()
    return {
        printable(key): printable(spell(value))
        for key, value in settings.items()
        if value is not None
        and key not in changing
        and (key not in view.axes or np.ptp(levels(table.column(key))) == 0)
    }
