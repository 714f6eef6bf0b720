"""Which values the clauses of a `match` leave out."""

from baton.ir.adt import Match, Pattern, PatternConstructor, PatternTuple, PatternWildcard
from baton.ir.module import IRModule


def unmatched_cases(match: Match, mod: IRModule | None = None) -> list[Pattern]:
    """Patterns that no two values share, and that together fit just the values that no clause fits."""
    left: list[Pattern] = [PatternWildcard()]
    for clause in match.clauses:
        left = [piece for case in left for piece in _without(case, clause.lhs, mod or IRModule())]
    return left


def _without(case: Pattern, pattern: Pattern, module: IRModule) -> list[Pattern]:
    if _disjoint(case, pattern):
        return [case]
    pieces = _split(case, pattern, module)
    return [rest for piece in pieces for rest in _without(piece, pattern, module)]


def _disjoint(a: Pattern, b: Pattern) -> bool:
    if (
        isinstance(a, PatternConstructor)
        and isinstance(b, PatternConstructor)
        and a.constructor.tag != b.constructor.tag
    ):
        return True
    return any(map(_disjoint, getattr(a, "patterns", ()), getattr(b, "patterns", ())))


def _split(case: Pattern, pattern: Pattern, module: IRModule) -> list[Pattern]:
    """`case`, divided at the first place where `pattern` asks for more. Nothing, if `pattern` fits all of it."""
    if not isinstance(pattern, PatternConstructor | PatternTuple):
        return []
    if isinstance(case, PatternConstructor | PatternTuple):
        for position, (field, wanted) in enumerate(zip(case.patterns, pattern.patterns, strict=False)):
            if pieces := _split(field, wanted, module):
                rows = [(*case.patterns[:position], piece, *case.patterns[position + 1 :]) for piece in pieces]
                return [
                    PatternTuple(r) if isinstance(case, PatternTuple) else PatternConstructor(case.constructor, r)
                    for r in rows
                ]
        return []
    if isinstance(pattern, PatternTuple):
        return [PatternTuple(PatternWildcard() for _ in pattern.patterns)]
    constructors = module[pattern.constructor.belong_to].constructors
    return [PatternConstructor(each, [PatternWildcard() for _ in each.inputs]) for each in constructors]


def sketch(pattern: Pattern) -> str:
    fields = ", ".join(map(sketch, getattr(pattern, "patterns", ())))
    if isinstance(pattern, PatternConstructor):
        return pattern.constructor.name_hint + (f"({fields})" if fields else "")
    return f"({fields})" if isinstance(pattern, PatternTuple) else "_"
