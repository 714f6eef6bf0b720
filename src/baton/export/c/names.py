"""A model's own names as C: parts of identifiers, comments and strings."""

import re
from collections.abc import Iterable

from baton.base.errors import BatonError

_LONGEST = 40  # C promises to tell identifiers apart by their first 63 characters only.
# The keywords of C and C++, and the macros of the standard headers that firmware is likely to include.
_RESERVED = re.compile(
    "alignas|alignof|and|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|complex|concept|const|consteval|"
    "constexpr|constinit|continue|decltype|default|delete|do|double|else|enum|errno|explicit|export|extern|false|float|"
    "for|friend|goto|i386|if|imaginary|inline|int|linux|long|mutable|namespace|new|noexcept|noreturn|not|nullptr|"
    "operator|or|private|protected|public|register|requires|restrict|return|short|signed|sizeof|static|static_assert|"
    "stderr|stdin|stdout|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|union|"
    "unix|unsigned|using|virtual|void|volatile|wchar_t|while|xor|(and|not|or|xor)_eq|char(8|16|32)_t|"
    "(const|dynamic|reinterpret|static)_cast|co_(await|return|yield)|_(Atomic|Bool|Complex|Generic)|__[A-Za-z]\\w*__|"
    "BUFSIZ|EOF|INFINITY|NAN|NULL|(U?INT\\w*|U?L?LONG|[SU]?CHAR|U?SHRT|FLT|DBL|SIZE|PTRDIFF|RAND|WCHAR)_(MAX|MIN)"
)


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


def members(names: Iterable[str]) -> list[str]:
    """Each name with `_` for what C does not allow, as microTVM has it; and made valid and distinct if that is not."""
    taken: dict[str, str] = {}
    for number, name in enumerate(names):
        word = re.sub(r"[^A-Za-z0-9]", "_", name)
        word = ("_" if not word or word[0].isdigit() else "") + word + ("_" if _RESERVED.fullmatch(word) else "")
        while word.upper() in taken:  # The macros are in capitals.
            word += f"_{number}"
        taken[word.upper()] = word
    return list(taken.values())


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
