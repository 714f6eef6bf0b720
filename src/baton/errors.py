"""The error types. Every failure that a user can cause is a BatonError."""


class BatonError(Exception):
    """A failure whose message names its cause."""


class FormatError(BatonError):
    """A file is missing, damaged or not what it claims to be."""


class UnsupportedError(BatonError):
    """The model is valid but asks for something that Baton does not do."""


class InputError(BatonError):
    """The values given to a model do not suit it."""


class TypeCheckError(BatonError):
    """A program is ill-typed."""


class OpError(BatonError):
    """An operator rejects its arguments. The type checker adds the operator, the place and the types."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.problem, self.fix = problem, fix
