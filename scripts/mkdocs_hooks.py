"""MkDocs hooks. The site has the repository's layout, so that one link works in both."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    for file in [each for each in files if each.src_dir == config.docs_dir]:
        files.remove(file)
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*"), *ROOT.glob("examples/**/*.py")):
        name = path.relative_to(ROOT).as_posix()
        files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """A fence's second word is for the tests. A file's name becomes its caption."""
    markdown = re.sub(r"^```(\w+) title=(\S+)$", r"`\2`:\n\n```\1", markdown, flags=re.M)
    return re.sub(r"^```(\w+) \w+$", r"```\1", markdown, flags=re.M)
