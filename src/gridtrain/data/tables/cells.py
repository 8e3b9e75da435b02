"""When two spellings mean the same name or category, and when a cell means nothing."""

import re
import unicodedata

_EMPTY = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# These can be real labels, but among numbers and dates they only ever stand for a gap.
_EMPTY_AMONG_NUMBERS = _EMPTY | {
    *("none", "n.a.", "-", "--", "–", "—", ".", ".."),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}

# Not NFKC, which would also turn 10² into 102.
_PLAIN: dict[int, int | None] = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN |= dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f")) | {ord("−"): ord("-")}


def tidy(cell: object) -> str:
    """The text of a cell without stray spaces, invisible marks and full-width forms."""
    return " ".join(unicodedata.normalize("NFC", str(cell)).translate(_PLAIN).split())


def name_key(name: object) -> str:
    """What two spellings of one column name share."""
    return tidy(name).casefold()


def is_gap(text: str) -> bool:
    """Whether a tidy cell among numbers or dates stands for a missing value."""
    return text.casefold() in _EMPTY_AMONG_NUMBERS


def category_key(cell: object) -> str:
    """What the spellings of one category share. It is '' for a missing value."""
    text = tidy(cell)
    folded = text.casefold()
    if folded in _EMPTY and text != "Na":
        return ""
    whole = re.fullmatch(r"(-?)0*(\d{1,40})(?:\.0*)?", text)
    if whole:
        return whole[1] + whole[2]  # a code is 7, 07 or 7.0, by what saved it last
    if len(text) <= 2 and folded not in ("no", "ok"):
        return text  # case is meaning in 'a' and 'A', or in the genotypes 'Aa' and 'AA'
    return folded.removesuffix(".")
