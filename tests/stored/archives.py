"""The archives of stored runs. Never edit one, or a number in a test, to make that test pass."""

import functools
import tarfile
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = ["0.1.0", "0.2.0"]


@functools.cache
def files(archive):
    """By path, the content of each file."""
    with tarfile.open(HERE / f"{archive}.tar.xz") as file:
        return {entry.name: file.extractfile(entry).read() for entry in file}


def unpack(archive, name, out="run"):
    """Writes the stored run `name` to the folder `out`."""
    for path, content in files(archive).items():
        folder, _, inner = path.partition("/")
        if folder == name:
            target = Path(out, inner)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
