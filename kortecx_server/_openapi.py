"""The OpenAPI document, from the table of operations."""

import functools
from typing import Any

import msgspec

import kortecx
from kortecx.operations import table
from kortecx.operations.declaration import Declared, Stream
from kortecx.operations.events import Delta, Event
from kortecx.operations.params import Param
from kortecx.operations.wire import EVENT_STREAM, Refusal
from kortecx_server._bodies import JSON
from kortecx_server._frames import AgentFrame, AgentMessage
from kortecx_server._otlp import PROTOBUF

_Schema = dict[str, Any]

_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_REFUSAL = {
    "description": "Refused or failed. `error.code` says how.",
    "content": {JSON: {"schema": {"$ref": "#/components/schemas/Refusal"}}},
}


@functools.cache
def document() -> dict[str, Any]:
    """The whole document but `servers`, which depends on where the gateway is mounted."""
    declared = table()
    hints: list[Any] = [Refusal, Event, Delta, AgentMessage, AgentFrame]
    for each in declared:
        hints += [param.hint for param in each.params.values() if param.place != "upload"]
        hints += [] if isinstance(each, Stream) or each.returns is bytes else [each.returns]
    described, components = msgspec.json.schema_components(
        hints, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(hints, described, strict=True))
    paths: dict[str, Any] = {}
    for each in declared:
        paths.setdefault(each.path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "kortecx gateway", "version": kortecx.__version__},
        "paths": {**paths, **_other_paths()},
        "security": [{"bearer": []}, {}],
        "components": {
            "schemas": {**components, "AgentFrame": schemas[AgentFrame]},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(declared: Declared, schemas: dict[Any, _Schema]) -> _Schema:
    summary, _, description = declared.doc.partition("\n\n")
    operation = {
        "operationId": declared.id,
        "tags": [declared.id.partition(".")[0]],
        "summary": summary,
        "description": description.replace("\n", " "),
        "x-positional": [
            p.name for p in declared.signature.parameters.values() if p.kind != p.KEYWORD_ONLY
        ],
        "parameters": [
            {"name": p.name, "in": p.place, "required": p.required, "schema": _param(p, schemas)}
            for p in declared.params.values()
            if p.place in ("path", "query")
        ],
        "responses": {
            "200": {"description": "Done.", "content": _answers(declared, schemas)},
            "default": _REFUSAL,
        },
    }
    if fields := [p for p in declared.params.values() if p.place == "body"]:
        body = {
            "type": "object",
            "properties": {p.name: _param(p, schemas) for p in fields},
            "required": [p.name for p in fields if p.required],
            "additionalProperties": False,
        }
        required = bool(body["required"])
        operation["requestBody"] = {"required": required, "content": {JSON: {"schema": body}}}
    elif any(p.place == "upload" for p in declared.params.values()):
        operation["requestBody"] = {"required": True, "content": _BINARY}
    return operation


def _param(param: Param, schemas: dict[Any, _Schema]) -> _Schema:
    schema = schemas[param.hint]
    if param.place != "body" and "anyOf" in schema:  # a query says None by leaving the name out
        [schema] = [option for option in schema["anyOf"] if option != {"type": "null"}]
    if param.required or param.default is None:
        return schema
    return {**schema, "default": list(d) if isinstance(d := param.default, tuple) else d}


def _answers(declared: Declared, schemas: dict[Any, _Schema]) -> _Schema:
    """`x-events` gives the schema of each server-sent event's data, by the event's name."""
    events = {"message": schemas[Event], "error": schemas[Refusal]}
    if isinstance(declared, Stream):
        return {EVENT_STREAM: {"schema": {"type": "string"}, "x-events": events}}
    if declared.returns is bytes:
        return _BINARY
    answers = {JSON: {"schema": schemas[declared.returns]}}
    if declared.takes_listener:
        events |= {"delta": schemas[Delta], "result": schemas[declared.returns]}
        answers[EVENT_STREAM] = {"schema": {"type": "string"}, "x-events": events}
    return answers


def _other_paths() -> _Schema:
    """Routes that are not operations of the clients, and so have no `operationId`."""
    either = {JSON: {"schema": {"type": "object"}}, PROTOBUF: _BINARY["application/octet-stream"]}
    alive = {"description": "It can.", "content": {JSON: {"schema": {"type": "object"}}}}
    return {
        "/v1/traces": {
            "post": {
                "summary": "Receive OpenTelemetry spans over OTLP/HTTP.",
                "requestBody": {"required": True, "content": either},
                "responses": {
                    "200": {"description": "Stored.", "content": either},
                    "default": _REFUSAL,
                },
            }
        },
        "/healthz": {
            "get": {
                "summary": "Whether the store can be read.",
                "security": [],
                "responses": {"200": alive, "default": _REFUSAL},
            }
        },
    }
