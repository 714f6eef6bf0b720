"""What Relay programs register by name for their compilers, beside the `target.NAME` attributes of operators."""

from collections.abc import Sequence
from typing import Any

PatternTable = Sequence[Sequence[Any]]  # Each entry is `(name, pattern)` or `(name, pattern, check)`.

pattern_tables: dict[str, PatternTable] = {}
