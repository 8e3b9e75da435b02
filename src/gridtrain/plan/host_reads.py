"""Which paths of the user's config the data and the weights depend on.

Those are loaded on the host, so such a path needs a program for each of its values. Any other may
be traced, and then no code on the host ever sees its other values.
"""

import numpy as np

from gridtrain.grid.blocks import same
from gridtrain.grid.config_keys import CONFIG, PREFIX, path_of
from gridtrain.grid.expansion import Family
from gridtrain.grid.table import MemberTable, alike_in
from gridtrain.task.binding.base import Binding
from gridtrain.task.config.reading import summaries


def find_host_reads(family: Family[Binding]) -> None:
    """Loads the family's data and weights, after which `Binding.is_read_on_host` is right."""
    binding, members, varying = family
    takers = [each for each in binding.on_host if CONFIG in each.routes]
    if not takers:
        return
    keys = [key for key in varying if key.startswith(PREFIX)]
    read: list[str] = []
    while True:
        # Another value may lead the code to read more.
        for rows in alike_in(members, read):
            binding.run_on_host(members.arguments_of(rows[0]))
        config = members.arguments_of(0)[CONFIG]
        paths = set().union(*(each.read for each in takers))
        for key in keys if config.derives_unseen else ():
            if key not in read and _changes(key, paths, members):
                own = path_of(key) or config.seed_key
                for each in takers:
                    each.read.add(tuple(own.split(".")))
        before, read = read, [key for key in keys if binding.is_read_on_host(key)]
        if read == before:
            break
    for key in {*keys} - {*read}:  # for a loader that keeps the config, and reads it later
        codes = members.column(key).levels()
        binding.run_on_host(members.arguments_of(int(np.argmax(codes != codes[0]))))


def _changes(key: str, paths: set[tuple[str, ...]], members: MemberTable) -> bool:
    """Whether the first member's value of a key would change these paths for any other member."""
    first = members.arguments_of(0)[key]
    for own in map(members.arguments_of, range(len(members))):
        if not same(own[key], first):
            one, other = summaries(own), summaries(own | {key: first})
            if any(one(path) != other(path) for path in paths):
                return True
    return False
