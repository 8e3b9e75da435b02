"""Writes the archive of a release. Run it once, with that release installed, and commit the file:

    PYTHONPATH=tests python -m stored.write

The archive has a folder for each sweep in sweeps.py, and beside it a JSON file with what the
release made of that folder. An archive is never written again.

To store more sweeps of a release in a further archive, add the name of their dict in sweeps.py and
the archive's, as in `ONCE_APART 0.2.0-apart`.
"""

import contextlib
import json
import os
import pkgutil
import shutil
import signal
import sys
import tarfile
from pathlib import Path

from stored import answers
from stored.sweeps import CORRECTED, sweeps_of

import gridtrain as gt

HERE = Path(__file__).absolute().parent
# The command line stores the folder that it ran in, so that name must tell nothing of the machine.
SCRATCH = Path("/tmp/stored")


class Terminate(gt.Callback):
    def __init__(self, step):
        self.step = step

    def on_evaluation(self, member, step, metrics):
        if step == self.step:
            self.step = None
            signal.raise_signal(signal.SIGTERM)


def record(name, sweep):
    """Leaves the folder `name` and the file `name.json` in the working folder."""
    if sweep.interrupted_at:
        with contextlib.suppress(KeyboardInterrupt):
            sweep.run("run", callbacks=[Terminate(sweep.interrupted_at)])
    else:
        sweep.run("run")
    shutil.copytree("run", name, ignore=shutil.ignore_patterns("lock"))

    opened = gt.open("run", task=sweep.task)
    found = {"tables": answers.tables(opened), "findings": answers.findings(opened)}
    found["predictions"] = answers.predictions(opened, sweep.inputs)
    if name not in CORRECTED:
        found["weights"] = answers.weights(opened)
        for stage in ("repeated", "continued"):
            results = sweep.run("run", continued=stage == "continued")
            found[stage] = answers.numbers(results)
            found[f"{stage}_steps"] = results.view.info["member_steps"]
    Path(f"{name}.json").write_text(json.dumps(found))
    shutil.rmtree("run")


def pack(folder, archive):
    """Archives what is in the folder, with no owners and no dates."""
    with tarfile.open(archive, "x:xz") as file:
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
                entry.size = path.stat().st_size
                with path.open("rb") as content:
                    file.addfile(entry, content)


def main(chosen=None, archive=gt.__version__):
    os.environ["KERAS_BACKEND"] = "jax"
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    shutil.copy(HERE.parents[1] / "examples" / "table.csv", ".")
    sweeps = sweeps_of(gt.__version__)
    if gt.__version__ == "0.1.0":
        sweeps = sweeps | CORRECTED
    if chosen:
        sweeps = pkgutil.resolve_name(f"stored.sweeps:{chosen}")
    for name, sweep in sweeps.items():
        print(name, flush=True)
        record(name, sweep)
    pack(SCRATCH, HERE / f"{archive}.tar.xz")
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main(*sys.argv[1:])
