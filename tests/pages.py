"""Runs the examples of a Markdown page. test_docs.py lists the kinds of fence."""

import os
import re
import subprocess
import sys
from pathlib import Path

from gridtrain.cli.main import main

FENCE = re.compile(r"^```(.*?)\n(.*?)^```$", re.M | re.S)
# Bash reads such a block, and its commands run in this process, which has its imports already.
ONLY_GRIDTRAIN = re.compile(r"(gridtrain (.*\\\n)*[^|>&;\n]*\n)+")
OWN_PROCESS = re.compile("launcher|task=")  # a page's module may have the name of a test's
PRINTING = r"""gridtrain() { printf '%s\0' "$@"; echo; }""" + "\n"


def bash(script):
    done = subprocess.run(["bash", "-euc", script], capture_output=True, text=True)
    assert done.returncode == 0, script + done.stderr
    return done.stdout


def run_examples(page, monkeypatch):
    """Runs them in order, in the working folder, and returns how many there were."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(os.getcwd())
    namespace, blocks = {"__name__": page.stem}, FENCE.findall(page.read_text())
    for fence, block in blocks:
        if title := re.search(r"title=(\S+)", fence):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(block)
        elif fence == "sh" and ONLY_GRIDTRAIN.fullmatch(block) and not OWN_PROCESS.search(block):
            for command in bash(PRINTING + block).splitlines():
                assert not main(command.split("\0")[:-1]), block
        elif fence == "sh":
            bash(block)
        elif fence == "python":
            exec(compile(block, page.name, "exec"), namespace)
        else:
            assert fence in ("text", "sh cluster", "sh checkout", "sh benchmark")
    return sum(fence in ("sh", "python") for fence, _ in blocks)
