"""Write docs/http.md from the gateway's OpenAPI document."""

import json
from itertools import groupby
from pathlib import Path

from kortecx_server._bodies import JSON, STATUSES
from kortecx_server._openapi import document

PAGE = Path(__file__).parents[1] / "docs" / "http.md"

INTRODUCTION = """\
<!-- Written by scripts/generate_http_reference.py. Edit that or the operations, not this. -->
# HTTP reference

Every operation of the [gateway](gateway.md). `GET /v1/openapi.json` has the same as OpenAPI 3.1.
A heading such as `runs.list` is also the name of the call on `KxClient`.

- A token goes in `Authorization: Bearer SECRET`. A read-only token may use every `GET`.
- In a query, a list repeats its name: `?kinds=committed&kinds=failed`.
- A body is one JSON object, except where it is an upload. An unknown name is refused.
- The *stored JSON form* of a value is plain JSON with one reserved key for what JSON lacks.
  See [values](values.md).

## Streams

`events.tail` answers with server-sent events. Each has its `seq` as `id` and an `Event` as `data`.
To carry on after a break, send the last id as `Last-Event-ID`, which overrides `since`. A frame
with an id and no data is a heartbeat. An event of kind `gap` says that runs after the cursor were
pruned. With `instance_id`, the header `Kortecx-Instance-Id` gives the run's whole id.

An operation marked *watchable* streams when asked with `Accept: text/event-stream`: the run's
events, a `delta` event for each `Delta`, and last a `result` event. Any stream may end with an
`error` event, which holds a `Refusal`.

## Agent WebSocket

`/v1/ws/agent/{name}` takes an `AgentMessage` and answers with frames, told apart by `type`:
`started`; any number of `tool_call`, `tool_result`, `narration` and `token`; then `done`. A message
that cannot be run gets `error`. After either, the socket takes the next message, in the same
session unless it names another. Closing the socket cancels the run in progress.

A browser cannot set headers on a WebSocket, so it offers two subprotocols: `kortecx.v1`, and
`kortecx.token.` followed by the secret in base64url with no padding.
"""


def type_of(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "enum" in schema:
        return " or ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " or ".join(sorted(map(type_of, schema["anyOf"]), key=lambda name: name == "null"))
    if schema.get("type") == "array":
        return f"[{type_of(schema.get('items', {}))}]"
    return "bytes" if schema.get("format") == "binary" else schema.get("type", "any")


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def parameter(name, place, required, schema):
    inner = [schema, *schema.get("anyOf", ())]
    meaning = next((each["description"] for each in inner if "description" in each), None)
    default = f"`{json.dumps(schema['default'])}`" if "default" in schema else ""
    kind = meaning or f"`{type_of(schema).removesuffix(' or null')}`"
    return [f"`{name}`", place, kind, "required" if required else default]


def operation(method, path, spec):
    rows = [
        parameter(each["name"], each["in"], each["required"], each["schema"])
        for each in spec.get("parameters", ())
    ]
    sent = spec.get("requestBody", {}).get("content", {})
    if JSON in sent:
        body = sent[JSON]["schema"]
        fields = body.get("properties", {}).items()
        rows += [parameter(name, "body", name in body["required"], each) for name, each in fields]
    elif sent:
        rows.append(["", "body", "the file's bytes", "required"])
    answer, *also_streams = spec["responses"]["200"]["content"].values()
    returns = "a stream of `Event`" if "x-events" in answer else f"`{type_of(answer['schema'])}`"
    watchable = ", watchable" if any("x-events" in each for each in also_streams) else ""
    yield f"### {spec.get('operationId', path)}"
    yield f"`{method.upper()} {path}` answers with {returns}{watchable}."
    yield f"{spec['summary']} {spec.get('description', '')}".strip()
    if rows:
        yield table(["Name", "In", "Value", "Default"], rows)


def sections():
    api = document()
    yield INTRODUCTION.strip()
    yield "## Errors"
    yield 'A refusal is `{"error": {"code": "not_found", "message": "..."}}`. Codes are stable.'
    by_status = groupby(STATUSES.items(), key=lambda pair: pair[1])
    yield table(
        ["Status", "Code"],
        [[str(status), ", ".join(f"`{e.code}`" for e, _ in same)] for status, same in by_status],
    )
    yield "## Operations"
    for path, methods in api["paths"].items():
        for method, spec in methods.items():
            yield from operation(method, path, spec)
    yield "## Shapes"
    yield "`[X]` is a list. A field marked `?` may be left out."
    yield table(
        ["Shape", "Fields"],
        [
            [name, ", ".join(fields_of(shape))]
            for name, shape in sorted(api["components"]["schemas"].items())
            if "properties" in shape
        ],
    )


def fields_of(shape):
    for name, schema in shape["properties"].items():
        yield f"`{name}{'' if name in shape['required'] else '?'}: {type_of(schema)}`"


def reference():
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
