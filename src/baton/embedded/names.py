"""A model's own names as C: parts of identifiers, comments and strings."""

import re
from collections.abc import Iterable

from baton.errors import BatonError

_LONGEST = 40  # C promises to tell identifiers apart by their first 63 characters only.


def checked_prefix(prefix: str) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise BatonError(f"the prefix {prefix!r} cannot start a C name: use a letter, then letters, digits and _")
    return prefix


def identifiers(names: Iterable[str]) -> list[str]:
    """Distinct words of lower-case letters, digits and `_`. Behind a prefix, none is a keyword or a macro."""
    taken: dict[str, None] = {}
    for number, name in enumerate(names):
        word = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:_LONGEST].rstrip("_").lower() or str(number)
        while word in taken:
            word += f"_{number}"
        taken[word] = None
    return list(taken)


def comment(text: str) -> str:
    """`text` as one line of ASCII that neither ends nor starts a comment, and holds no trigraph."""
    escaped = text.encode("unicode_escape").decode("ascii")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)


def string(text: str) -> str:
    """A literal that holds `text` in UTF-8."""
    parts = (
        f"\\{chr(byte)}" if byte in b'"\\?' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in text.encode("utf-8", "replace")
    )
    return f'"{"".join(parts)}"'
