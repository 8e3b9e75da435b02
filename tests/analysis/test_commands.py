"""What the verdict and best.yaml tell the user to run, run for real."""

import csv
import json
import shlex
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_suggested_commands_train_only_what_is_new(tmp_path):
    out = tmp_path / "my run"

    def run(line):
        shell = f'gridtrain() {{ {shlex.quote(sys.executable)} -m gridtrain "$@"; }}; {line}'
        done = subprocess.run(["bash", "-c", shell], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        with (out / "results.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        return done.stdout, rows, json.loads((out / "run.json").read_text())["member_steps"]

    printed, old, _ = run("gridtrain lr=1e-4,1e-3 seed=0,1 steps=20 'out=my run' overwrite=true")
    (suggested,) = (line for line in printed.splitlines() if line.startswith("  gridtrain "))

    _, extended, trained = run(suggested)
    assert {row["lr"] for row in extended} == {"0.0001", "0.001", "0.01", "0.1"}
    assert all(row in extended for row in old)
    assert trained == 2 * 2 * 20

    _, best, trained = run("gridtrain 'sweep=my run/best.yaml' 'out=my run'")
    assert (len(best), trained) == (2, 0)
    winner = min(extended, key=lambda row: float(row["val_loss"]))
    assert winner["member"] in {row["member"] for row in best}
