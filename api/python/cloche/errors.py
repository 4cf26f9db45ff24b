"""What a call can raise. The class follows the HTTP status, and `code` says more."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from cloche.models import Result


class HostsWarning(UserWarning):
    """A list from a front may be incomplete, because one of its hosts does not answer."""


class IgnoredFilesWarning(UserWarning):
    """An upload copies files that git ignores, which are often secret or large."""


class ClocheError(Exception):
    """`code` is stable, such as "vm_not_found". `status` is None if there was no such answer."""

    usual_status: ClassVar[int | None] = None

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message, status)
        self.code, self.message, self.status = code, message, status

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class Unreachable(ClocheError):
    """There is no daemon, or the connection to it broke. The call may have been carried out."""


class BadRequest(ClocheError):
    usual_status = 400


class Unauthorized(ClocheError):
    """The token is missing, unknown, expired or revoked."""

    usual_status = 401


class Forbidden(ClocheError):
    usual_status = 403


class DeniedByRule(Forbidden):
    """A rule denied the call, or it asked and was not approved."""


class NotFound(ClocheError):
    usual_status = 404


class Conflict(ClocheError):
    """The VM is in the wrong state, or the name is taken."""

    usual_status = 409


class EventsLost(ClocheError):
    """The daemon no longer has all the events after the one that was named."""

    usual_status = 410


class TooLarge(ClocheError):
    usual_status = 413


class GuestRefused(ClocheError):
    """A command could not start, a file is not what the call needs, or a build has failed."""

    usual_status = 422


class LimitReached(ClocheError):
    """A token's quota or rate, or the host's capacity."""

    usual_status = 429


class VmDied(ClocheError):
    """The VM or its agent died, or did not boot."""

    usual_status = 502


class NoSpace(ClocheError):
    usual_status = 507


class CommandFailed(ClocheError):
    """From `Result.check`."""

    def __init__(self, result: Result) -> None:
        end = "ran out of memory" if result.out_of_memory else f"exited with {result.exit_code}"
        end = "timed out" if result.timed_out else end
        said = result.stderr.strip()[-2000:]
        super().__init__("command_failed", f"the command {end}" + (f": {said}" if said else ""))
        self.args = (result,)
        self.result = result


_BY_STATUS = {kind.usual_status: kind for kind in ClocheError.__subclasses__() if kind.usual_status}

_BY_CODE: dict[str, type[ClocheError]] = {
    "denied_by_rule": DeniedByRule,
    "no_response": Unreachable,
    "host_unreachable": Unreachable,
}

# An error inside a stream has no HTTP status of its own, so its code decides the class.
_IN_STREAMS: dict[str, type[ClocheError]] = {
    "vm_died": VmDied,
    "agent_failed": VmDied,
    "vm_reset": Conflict,
    "vm_suspended": Conflict,
    "vm_rebooted": Conflict,
    "vm_not_running": Conflict,
    "process_not_found": NotFound,
    "build_failed": GuestRefused,
    "invalid_archive": BadRequest,
    "too_large": TooLarge,
    "quota_exceeded": LimitReached,
    "host_full": LimitReached,
    "no_space": NoSpace,
}


def error_for(code: str, message: str, status: int | None = None) -> ClocheError:
    kind = _BY_STATUS.get(status, ClocheError) if status else _IN_STREAMS.get(code, ClocheError)
    return _BY_CODE.get(code, kind)(code, message, status)
