"""The exception hierarchy. Each error has a stable `code`, a message and an optional hint."""

from typing import Any, ClassVar


class RegistryError(Exception):
    """Anything that the registry reports to its caller.

    `hint` is the next step for a person. `details` are JSON values for a program.
    """

    code: str = "error"
    exit_code: ClassVar[int] = 77
    http_status: ClassVar[int] = 500

    def __init__(
        self, message: str, *, code: str | None = None, hint: str | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.hint = hint
        self.details = details


class InputError(RegistryError):
    """Bad usage or bad input."""

    code = "bad_input"
    exit_code = 64
    http_status = 400


class TooLargeError(InputError):
    """Input over a stated limit."""

    code = "too_large"
    http_status = 413


class UnauthorizedError(RegistryError):
    """No token, or one that the server does not accept."""

    code = "unauthorized"
    http_status = 401


class ForbiddenError(RegistryError):
    """The caller is known, and may not do this."""

    code = "forbidden"
    http_status = 403


class NotFoundError(RegistryError):
    """No such name, digest or record."""

    code = "unknown"
    http_status = 404


class ConflictError(RegistryError):
    """The request conflicts with what is stored."""

    code = "conflict"
    http_status = 409


class CorruptError(ConflictError):
    """Stored or received content does not match its digest."""

    code = "corrupt"


class TrustError(RegistryError):
    """A signature, a statement or a log that fails verification."""

    code = "bad_log"
    http_status = 422


class UnreachableError(RegistryError):
    """The server or its database gave no usable answer. Trying again may work."""

    code = "unreachable"
    exit_code = 75
    http_status = 503


class RateLimitError(UnreachableError):
    """Too many attempts in a short time."""

    code = "rate_limited"
    http_status = 429


class TimedOutError(RegistryError):
    """A step or a wait ran past its time limit."""

    code = "timed_out"
    exit_code = 124
    http_status = 504


class Terminated(KeyboardInterrupt):
    """Unwinds a command as Ctrl-C does, after the signal `number` asked it to end."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


_BY_STATUS = {
    kind.http_status: kind
    for kind in (
        *(InputError, TooLargeError, UnauthorizedError, ForbiddenError, NotFoundError),
        *(ConflictError, TrustError, UnreachableError, RateLimitError, TimedOutError),
    )
}


def error_from(
    problem: dict[str, Any], otherwise: type[RegistryError] = RegistryError
) -> RegistryError:
    """Return the error in a problem document. `otherwise` is for a status that has no class."""
    code, hint = problem["code"], problem.get("next")
    kind = CorruptError if code == "corrupt" else _BY_STATUS.get(problem["status"], otherwise)
    error = kind(str(problem.get("detail")), code=code, hint=hint if type(hint) is str else None)
    standard = ("type", "title", "status", "code", "detail", "next")
    error.details = {key: value for key, value in problem.items() if key not in standard}
    return error
