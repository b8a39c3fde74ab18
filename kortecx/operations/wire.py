"""What both ends of HTTP agree on. An error crosses it and comes back as the same class."""

import ipaddress

from msgspec import Struct

from kortecx import errors
from kortecx.errors import KortecxError, StepFailed

EVENT_STREAM = "text/event-stream"
RUN_HEADER = "Kortecx-Instance-Id"

_CLASSES = {
    cls.code: cls
    for cls in vars(errors).values()
    if isinstance(cls, type) and issubclass(cls, KortecxError)
}


class ErrorInfo(Struct, frozen=True):
    """What went wrong. `code` is stable, and `message` is a sentence for people."""

    code: str
    message: str

    @classmethod
    def of(cls, error: KortecxError) -> "ErrorInfo":
        return cls(error.code, str(error).encode("utf-8", "backslashreplace").decode())

    def as_error(self) -> KortecxError:
        if self.code == StepFailed.code:
            type_name, _, message = self.message.partition(": ")
            return StepFailed(type_name, message)
        return _CLASSES.get(self.code, KortecxError)(self.message)


class Refusal(Struct, frozen=True):
    """The body of every response whose status is 400 or above."""

    error: ErrorInfo


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
