"""The types of parameters, and how an argument is checked, wherever it comes from."""

import inspect
import io
import reprlib
from datetime import datetime
from typing import IO, Annotated, Any, Literal, TypeAlias, get_args

import msgspec
from msgspec import Meta

from kortecx.errors import InvalidInput, TooLarge
from kortecx.operations._moments import moment, unix_ms

LISTENER = "on_event"
PAGE_DEFAULT = 50
PAGE_MAX = 1000

_SHORT = reprlib.Repr()
_SHORT.maxstring = 80
_VALUE = Meta(description="any value, in the stored JSON form")
_VALUES = Meta(description="values by name, each in the stored JSON form")
_MOMENT = Meta(
    description="a time in ISO 8601, such as 2026-03-01T09:00Z, or in Unix seconds or milliseconds",
    extra_json_schema={"type": "string", "format": "date-time"},
)


def _text(pattern: str, description: str) -> Meta:
    # In Python, `$` alone also matches before a final line break.
    return Meta(pattern=rf"^({pattern})$(?!\n)", description=description)


RunRef: TypeAlias = Annotated[
    str,
    _text("[0-9a-fA-F]{1,32}|latest", "a run's id (32 hex digits), the start of one, or latest"),
]
IdPrefix: TypeAlias = Annotated[
    str, _text("[0-9a-fA-F]{1,64}", "an id in hex digits, or the start of one")
]
Hash: TypeAlias = Annotated[str, _text("[0-9a-fA-F]{64}", "64 hex digits")]
Name: TypeAlias = Annotated[
    str, _text(r"[^\x00-\x1f\x7f]{1,512}", "printable text of 1 to 512 characters")
]
Comment: TypeAlias = Annotated[
    str, Meta(max_length=65_536, description="text of up to 65,536 characters")
]
SearchText: TypeAlias = Annotated[
    str, Meta(min_length=1, max_length=512, description="text of 1 to 512 characters")
]
Moment: TypeAlias = Annotated[Any, _MOMENT]
"""From Python it may also be a datetime, a date, or a timedelta that says how long ago."""
Instant: TypeAlias = Annotated[
    datetime, Meta(tz=True, description="a time with its zone, such as 2030-03-01T09:00:00Z")
]
FollowCursor: TypeAlias = Annotated[
    str, _text("[0-9]{1,18}-[0-9]{1,18}", "a cursor that following this run gave")
]
Seq: TypeAlias = Annotated[
    int, Meta(ge=0, le=2**53, description="a journal sequence number, from 0")
]
Limit: TypeAlias = Annotated[
    int, Meta(ge=1, le=PAGE_MAX, description=f"a page size from 1 to {PAGE_MAX}")
]
Seconds: TypeAlias = Annotated[
    float, Meta(ge=0, le=1e10, description="a number of seconds, from 0")
]
Value: TypeAlias = Annotated[Any, _VALUE]
Values: TypeAlias = Annotated[dict[str, Any], _VALUES]
Upload: TypeAlias = bytes | IO[bytes]


def since_unix_ms(since: object) -> int:
    """A `Moment` for a client that filters by itself. None is the beginning of time."""
    checked = Param("since", Moment | None, None, "query").from_wire(since)
    return unix_ms(checked) or 0


class Param:
    """One parameter. On its way it is JSON; the operation gets users' values as Python values."""

    def __init__(
        self, name: str, hint: Any, default: Any, place: Literal["path", "query", "body"]
    ) -> None:
        self.name = name
        self.hint = hint
        self.default = default
        self.place: Literal["path", "query", "body", "upload"] = (
            "upload" if self.is_upload(hint) else place
        )
        self._meta: Meta | None = next(
            (m for h in (hint, *get_args(hint)) for m in getattr(h, "__metadata__", ())), None
        )

    @staticmethod
    def is_upload(hint: Any) -> bool:
        return bool(hint == Upload)

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    def from_python(self, value: Any) -> Any:
        if self.place == "upload":
            is_file = hasattr(value, "read") and not isinstance(value, io.TextIOBase)
            if is_file or isinstance(value, bytes):
                return value
            raise InvalidInput(f"`{self.name}` must be bytes or a file opened in binary mode.")
        if value is not None and self._meta in (_VALUE, _VALUES):
            from kortecx.values import to_json

            value = self._each(to_json, self.from_wire(value))
        # Going through JSON here makes a call in-process refuse whatever HTTP would.
        try:
            data = msgspec.json.encode(self.from_wire(value))
            return self.from_wire(msgspec.json.decode(data))
        except RecursionError:
            raise TooLarge(f"`{self.name}` is nested too deeply.") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidInput(f"`{self.name}` cannot be sent as JSON: {error}.") from None

    def from_wire(self, value: Any, *, strict: bool = True) -> Any:
        """`value` if it fits. Without `strict`, a query's text may stand for a number."""
        if self._meta is _MOMENT and value is not None:
            try:
                return moment(value).isoformat()  # in UTC, so that the caller's zone decides
            except (ValueError, OverflowError, OSError) as error:
                raise InvalidInput(self._complaint(value, error)) from None
        try:
            return msgspec.convert(value, self.hint, strict=strict)
        except ValueError as error:
            raise InvalidInput(self._complaint(value, error)) from None

    def to_python(self, value: Any) -> Any:
        if value is None or self._meta not in (_VALUE, _VALUES):
            return value
        from kortecx.values import from_json

        return self._each(from_json, value)

    def _each(self, change: Any, value: Any) -> Any:
        if self._meta is _VALUE:
            return change(value, what=self.name)
        return {name: change(item, what=f"{self.name}.{name}") for name, item in value.items()}

    def _complaint(self, value: Any, error: Exception) -> str:
        if self._meta is _VALUES:  # never quoted: it may hold a secret
            return f"`{self.name}` must be an object that maps names to values."
        if self._meta is not None:
            return f"`{self.name}` must be {self._meta.description}, not {_SHORT.repr(value)}."
        options = [o for h in (self.hint, *get_args(self.hint)) for o in get_args(h)]
        if choices := [option for option in options if isinstance(option, str)]:
            return f"`{self.name}` must be one of {', '.join(choices)}; not {_SHORT.repr(value)}."
        return f"`{self.name}` is not valid: {error!s:.200}."
