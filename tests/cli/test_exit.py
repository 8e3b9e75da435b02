"""What a program leaves for Python to finish at its exit is finished."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

TASK = """
import gridtrain as gt

def train(key, cfg):
    return {"loss": cfg["lr"]}
"""
LEFT_OPEN = {
    "file": "log = open('left.gz', 'wb')\nlog.write(gzip.compress(b'kept'))",
    "arrow": """
import pyarrow
class Log:
    stream = pyarrow.output_stream('left.gz', compression='gzip')
Log.stream.write(b'kept')
""",
    "finalizer": """
class Log:
    file, text = os.open('left.gz', os.O_WRONLY | os.O_CREAT), gzip.compress(b'kept')
    def __del__(self, write=os.write):
        write(self.file, self.text)
log = Log()
""",
}
WAYS_IN = {
    "app": ("gt.main(config_path='.', config_name='config')(train)()", "own.py --cfg job"),
    "command": ("def task(lr):\n    return {'loss': lr}", "-m gridtrain task=own.task lr=1.0"),
    "python": ("gt.run(train, {}, config={'lr': 1.0}, dry_run=True)", "own.py"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "left"), [("app", "file"), ("command", "file"), *(("python", x) for x in LEFT_OPEN)]
)
def test_what_was_written_and_never_closed_reaches_the_disk(way, left):
    ending, words = WAYS_IN[way]
    Path("config.yaml").write_text("lr: 1.0")
    Path("own.py").write_text("\n".join(["import gzip, os", LEFT_OPEN[left], TASK, ending]))
    subprocess.run([sys.executable, *words.split()], check=True)
    assert gzip.decompress(Path("left.gz").read_bytes()) == b"kept"
