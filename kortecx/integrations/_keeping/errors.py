"""An exception as plain data, and back, with its class, its attributes and its causes.

Frameworks decide by all three: a retry policy reads the headers of the response on an error's
cause. Whoever called the step always gets the exception that was made from the data, so the first
execution and a resume take the same `except` branch.
"""

import contextlib
import sys
from typing import Any

from kortecx import credentials
from kortecx.errors import Unencodable, WorkflowError
from kortecx.integrations._keeping import classes, objects

_CAUSES_MAX = 8
_HTTP_PACKAGES = ("httpx", "httpx2")
_BODY_BYTES_MAX = 64 * 1024
_UNKEPT_HEADERS = frozenset({"set-cookie", "content-encoding", "content-length"})
_UNKEPT_ATTRIBUTES = frozenset({"run_data", "_pydantic_ai_conversation"})
"""A framework hangs a whole run on an error, the context and its secrets included."""


def pack(error: BaseException, causes_left: int = _CAUSES_MAX) -> dict[str, Any]:
    """`error` as data. An attribute that cannot be stored comes back as None."""
    text = ""
    with contextlib.suppress(Exception):
        text = str(error)
    lineage = [cls for cls in type(error).__mro__ if issubclass(cls, BaseException)]
    packed: dict[str, Any] = {
        # Two classes can have one label, so each is told apart by its bases too.
        "classes": [classes.remember(cls) for cls in reversed(lineage)][::-1],
        "text": text,
        "attributes": {
            name: _pack_part(None if name in _UNKEPT_ATTRIBUTES else part, causes_left)
            for name, part in classes.attributes_of(error).items()
        },
    }
    if isinstance(error, BaseExceptionGroup):
        packed["message"] = error.message
        packed["members"] = [pack(member, causes_left) for member in error.exceptions]
    elif isinstance(error, _validation_error()):
        packed["title"] = error.title
        packed["details"] = [_pack_detail(detail) for detail in error.errors(include_url=False)]
    else:
        args = _built_in_base(type(error)).__reduce__(error)[1]
        packed["args"] = [_pack_part(arg, causes_left) for arg in args]
    if error.__cause__ is not None and causes_left:
        packed["cause"] = pack(error.__cause__, causes_left - 1)
    return packed


def unpack(packed: dict[str, Any]) -> BaseException:
    """An exception of the stored class, or else of its nearest base under the stored name."""
    labels = packed["classes"]
    error: BaseException = Exception(packed["text"])
    for start in range(len(labels)):
        made = _make(_find(labels[start:]), packed)
        if made is not None:
            error = made
            break
    name = labels[0].partition(":")[2].rpartition(".")[2]
    if type(error).__name__ != name or _text_of(error) != packed["text"]:
        error = _make(_disguised(type(error), name, packed["text"]), packed) or error
    if "cause" in packed:
        error.__cause__ = unpack(packed["cause"])
    return error


def _find(labels: list[str]) -> type | None:
    """The class with the first label, and with bases that have the others."""
    found = classes.find(labels[0])
    if found is None or not issubclass(found, BaseException):
        return None
    for subclass in found.__subclasses__():
        # Pydantic AI names the HTTP form of an error, such as a 429, after the error itself.
        if labels.count(labels[0]) > 1 and classes.label_of(subclass) == labels[0]:
            return subclass
    return found


def _make(cls: Any, packed: dict[str, Any]) -> BaseException | None:
    """The class's own constructor is skipped: it may want anything, or build the text again."""
    if cls is None:
        return None
    with contextlib.suppress(Exception):
        if "details" in packed and issubclass(cls, _validation_error()):
            return _make_validation_error(cls, packed)
        if "members" in packed:
            args = [packed["message"], [unpack(member) for member in packed["members"]]]
        else:
            args = [_unpack_part(arg) for arg in packed.get("args", ())]
        base = _built_in_base(cls)
        error: BaseException = base.__new__(cls, *args)
        base.__init__(error, *args)
        for name, part in packed["attributes"].items():
            classes.set_attribute(error, name, _unpack_part(part))
        return error
    return None


def _disguised(base: type, name: str, text: str) -> type | None:
    """A subclass that reads as the stored error did, since a model may be shown its text."""
    with contextlib.suppress(TypeError):  # a class that allows no subclass
        return type(name, (base,), {"__str__": lambda _: text, "__module__": __name__})
    return None


def _text_of(error: BaseException) -> str | None:
    with contextlib.suppress(Exception):
        return str(error)
    return None


def _built_in_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _validation_error() -> Any:
    return getattr(sys.modules.get("pydantic_core"), "ValidationError", ())


def _pack_detail(detail: dict[str, Any]) -> dict[str, Any]:
    context = {name: _pack_part(part, 0) for name, part in detail.get("ctx", {}).items()}
    return detail | {"input": _pack_part(detail.get("input"), 0), "ctx": context}


def _make_validation_error(cls: Any, packed: dict[str, Any]) -> BaseException:
    core = sys.modules["pydantic_core"]
    details = []
    for stored in packed["details"]:
        context = {name: _unpack_part(part) for name, part in stored["ctx"].items()}
        detail = {"type": stored["type"], "loc": tuple(stored["loc"]), "ctx": context}
        detail["input"] = _unpack_part(stored["input"])
        try:
            core.PydanticKnownError(stored["type"], context or None)
        except (KeyError, TypeError):  # a type that a validator made up
            detail["type"] = core.PydanticCustomError(
                stored["type"], stored["msg"], context or None
            )
        details.append({name: part for name, part in detail.items() if name != "ctx" or part})
    return cls.from_exception_data(packed["title"], details)  # type: ignore[no-any-return]


def _pack_part(part: Any, causes_left: int) -> dict[str, Any]:
    if isinstance(part, BaseException):
        return {"error": pack(part, causes_left - 1)} if causes_left > 0 else {"value": None}
    package = classes.package_of(type(part))
    if package in _HTTP_PACKAGES and type(part).__name__ == "Request":
        return {"package": package, "request": _pack_request(part)}
    if package in _HTTP_PACKAGES and type(part).__name__ == "Response":
        return {"package": package, "response": _pack_response(part)}
    try:
        return {"value": objects.pack(part, "an attribute")}
    except Unencodable:
        return {"value": None}


def _unpack_part(packed: dict[str, Any]) -> Any:
    if "error" in packed:
        return unpack(packed["error"])
    if "value" in packed:
        with contextlib.suppress(WorkflowError):  # Its class is gone.
            return objects.unpack(packed["value"])
        return None
    http = sys.modules.get(packed["package"]) if packed["package"] in _HTTP_PACKAGES else None
    if http is None:
        return None
    if "request" in packed:
        return http.Request(*packed["request"])
    response = packed["response"]
    return http.Response(
        response["status"],
        headers=[tuple(header) for header in response["headers"]],
        content=response["body"],
        request=response["request"] and http.Request(*response["request"]),
    )


def _pack_request(request: Any) -> list[str]:
    """Its headers hold the caller's key, and its body is the step's input."""
    return [request.method, credentials.redact(str(request.url))]


def _pack_response(response: Any) -> dict[str, Any]:
    body = b""
    request = None
    with contextlib.suppress(RuntimeError):  # a stream that was never read
        body = response.content[:_BODY_BYTES_MAX]
    with contextlib.suppress(RuntimeError):  # a response that was made by hand
        request = _pack_request(response.request)
    headers = [
        [name, value]
        for name, value in response.headers.multi_items()
        if name not in _UNKEPT_HEADERS and not credentials.is_credential_name(name)
    ]
    return {"status": response.status_code, "headers": headers, "body": body, "request": request}
