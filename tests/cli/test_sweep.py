"""A whole sweep from the command line: its output, its files and its exit status."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import seams
from processes import rows, tables

from gridtrain.cli.main import main


@pytest.mark.core
def test_a_sweep_prints_a_ranked_table_and_writes_its_files(capsys, monkeypatch):
    monkeypatch.setattr(seams.PROGRESS_LINE_SECONDS, 0)
    assert main(["lr=1e-3,1e-2,1e30", "seed=0,1", "steps=1e2"]) == 0
    printed = capsys.readouterr()
    (out,) = Path("outputs").glob("*")
    assert {"results.csv", "summary.csv", "history.csv", "run.json", "report.html"} <= {
        path.name for path in out.iterdir()
    }
    summary, members = rows(out, "summary"), rows(out)
    assert [(float(r["lr"]), r["diverged"]) for r in summary] == [
        (0.01, "0"),
        (0.001, "0"),
        (1e30, "2"),
    ]
    losses = [float(row["val_loss"]) for row in members[2:4]]
    assert float(summary[0]["val_loss_mean"]) == pytest.approx(sum(losses) / 2)
    assert len(rows(out, "history")) == 4 * 10 + 2  # the diverged have their last finite step
    info = json.loads((out / "run.json").read_text())
    assert (info["format_version"], info["members"], info["groups"]) == (3, 6, 1)
    assert printed.out.index(" 0.01 ") < printed.out.index(" 0.001 ") < printed.out.index("1e+30")
    assert "member-steps/s" in printed.err
    assert "\x1b" not in printed.err + printed.out

    assert main(["-m", "lr=[1e-3,1e-2,1e30]", "seed=range(2)", "steps=100", "out=again"]) == 0
    assert tables("again") == tables(out)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("weight_deacy=1", "Did you mean 'weight_decay'?"),
        ("lr=abc", "lr=abc"),
        ("lr=-1", "a learning rate cannot be negative"),
        ("lr=nan", "lr=nan"),
        ("steps=0", "steps=0"),
        ("optimizer.momentum=0.9", "momentum"),
        ("seed=range(1000001)", "1,000,000"),
    ],
)
def test_bad_input_is_one_message_and_no_files(word, message, capsys):
    assert main([word]) == 2
    printed = capsys.readouterr()
    assert printed.err.startswith("error: ") and printed.err.count("\n") == 1
    assert message in printed.err
    assert (printed.out, os.listdir()) == ("", [])


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_stored_runs_need_no_jax():
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "gridtrain", "sweep=smoke", "steps=30000", "out=run"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer, env=environment) as sweep:
        os.close(writer)
        shown = b""
        with open(reader, "rb", 0) as terminal, pytest.raises(OSError):  # when it is closed
            while True:
                shown += terminal.read(4096)
        table = sweep.stdout.read()
    assert sweep.returncode == 0
    for part in ("━", "/4 members", "member-steps/s", " left", "best val_loss"):
        assert part in shown.decode()

    Path("run/report.html").unlink()
    check = "from gridtrain.cli.main import main; import sys\n"
    check += "sys.exit(main(['report', 'run']) or main(['show', 'run']) or 'jax' in sys.modules)"
    assert table in subprocess.check_output([sys.executable, "-c", check], env=environment)
    assert Path("run/report.html").exists()
