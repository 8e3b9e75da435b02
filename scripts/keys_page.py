"""Prints the manual's page of keys, from the registry.

Usage: python scripts/keys_page.py > docs/keys.md
"""

from collections.abc import Mapping
from typing import Any

from gridtrain.grid.keys import KEYS, MEMBER_KEYS, RUN_KEYS, Key

PAGE = """\
<!-- Written by scripts/keys_page.py from src/gridtrain/grid/keys.py. Edit those. -->
# Keys

On the command line a key is `KEY=VALUE`. In Python it is a keyword of `gt.run`, with a dict for
dotted keys, as in `target={{"metric": "val_accuracy", "value": 0.9}}`.
[The reference](reference.md) has the keys that name a task and its parts.

## Keys of a member

These can be axes. [Training](training.md), [scores](scores.md) and [scaling](scaling.md) have the
details.

{member}

## Keys of a run

These have one value. [Results](results.md), [runs](runs.md), [searches](search.md) and
[populations](population.md) have the details.

{run}

## Names that your code may have too

These keys are refused while one of your functions takes the same name, until you
[say which is meant](reference.md#a-setting-of-yours-with-the-name-of-a-key): {clashing}.
"""


def spelled(default: Any) -> str:
    if default is None or default == ():
        return "unset"
    return f"`{default:g}`" if isinstance(default, float) else f"`{default}`".lower()


def table(keys: Mapping[str, Key]) -> str:
    rows = (f"| `{name}` | {spelled(key.default)} | {key.meaning} |" for name, key in keys.items())
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


if __name__ == "__main__":
    clashing = ", ".join(f"`{name}`" for name, key in KEYS.items() if key.may_clash)
    print(PAGE.format(member=table(MEMBER_KEYS), run=table(RUN_KEYS), clashing=clashing), end="")
