"""Write the parts of @kortecx/sdk that follow from the gateway's OpenAPI document.

Run it after changing an operation or a shape: python scripts/generate_sdk.py
"""

import json
import re
import textwrap
from pathlib import Path
from typing import Any

import attrs

from kortecx_server._openapi import document

SDK = Path(__file__).parents[1] / "kortecx_server" / "sdk"

Schema = dict[str, Any]

_NOTICE = "// Written by scripts/generate_sdk.py from the OpenAPI document. Do not edit.\n"
_SCALARS = {"integer": "number", "number": "number", "string": "string", "boolean": "boolean"}
_JSON, _STREAM = "application/json", "text/event-stream"


@attrs.frozen
class Param:
    name: str
    place: str
    required: bool
    schema: Schema


@attrs.frozen
class Operation:
    id: str
    method: str
    path: str
    doc: str
    params: list[Param]
    positional: list[Param]
    answers: Schema

    @property
    def mode(self) -> str:
        if _STREAM in self.answers:
            return "watched" if _JSON in self.answers else "stream"
        return "json" if _JSON in self.answers else "bytes"

    @property
    def result(self) -> Schema:
        if self.mode == "stream":
            return dict(self.answers[_STREAM]["x-events"]["message"])
        return dict(self.answers.get(_JSON, {}).get("schema", {}))


def camel(name: str) -> str:
    return re.sub(r"_([a-z0-9])", lambda match: match[1].upper(), name)


def operations(paths: Schema) -> list[Operation]:
    return [
        _operation(method, path, spec)
        for path, methods in paths.items()
        for method, spec in methods.items()
        if "operationId" in spec
    ]


def _operation(method: str, path: str, spec: Schema) -> Operation:
    params = {
        p["name"]: Param(p["name"], p["in"], p["required"], p["schema"]) for p in spec["parameters"]
    }
    content = spec.get("requestBody", {}).get("content", {})
    if _JSON in content:
        body = content[_JSON]["schema"]
        for name, schema in body["properties"].items():
            params[name] = Param(name, "body", name in body["required"], schema)
    elif content:
        name = spec["x-positional"][0]
        params[name] = Param(name, "upload", True, {})
    # As in Python, except that an optional filter goes among the options: JavaScript has no
    # keyword arguments with which to skip it.
    positional = [
        param
        for param in map(params.__getitem__, spec["x-positional"])
        if param.required or param.place == "body"
    ]
    return Operation(
        camel(spec["operationId"]),
        method.upper(),
        path,
        f"{spec['summary']} {spec['description']}",
        list(params.values()),
        positional,
        spec["responses"]["200"]["content"],
    )


def type_of(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " | ".join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    match schema.get("type"):
        case "array":
            item = type_of(schema.get("items", {}))
            return f"({item})[]" if " " in item else f"{item}[]"
        case "object":
            return f"{{ [key: string]: {type_of(schema.get('additionalProperties', {}))} }}"
        case "null":
            return "null"
        case other:
            return _SCALARS[other] if other else "unknown"


def shape_of(schema: Schema) -> str | None:
    """The component whose keys change case, in a value that is one or a list of them."""
    if "$ref" in schema:
        return type_of(schema)
    inner = [*schema.get("anyOf", []), *([schema["items"]] if "items" in schema else [])]
    shapes = {shape for shape in map(shape_of, inner) if shape}
    if len(shapes) > 1:
        raise ValueError(f"The SDK cannot tell {shapes} apart.")
    return shapes.pop() if shapes else None


def _comment(text: str, indent: str) -> str:
    text = re.sub(r"`\w+`", lambda name: camel(name[0]), text).replace("None", "null")
    lines = textwrap.wrap(" ".join(text.split()), 92 - len(indent))
    if len(lines) <= 1:
        return "".join(f"{indent}/** {line} */\n" for line in lines)
    return f"{indent}/**\n" + "".join(f"{indent} * {line}\n" for line in lines) + f"{indent} */\n"


def _member(param: Param) -> str:
    kind = "Upload" if param.place == "upload" else type_of(param.schema)
    return f"{camel(param.name)}{'' if param.required else '?'}: {kind}"


def _component(name: str, schema: Schema) -> str:
    head = _comment(schema.get("description", ""), "")
    if "properties" not in schema:
        return f"{head}export type {name} = {type_of(schema)};\n"
    fields = "".join(
        f"  {_member(Param(field, 'body', field in schema['required'], kind))};\n"
        for field, kind in schema["properties"].items()
    )
    return f"{head}export interface {name} {{\n{fields}}}\n"


def _method(operation: Operation) -> str:
    named = [param for param in operation.params if param not in operation.positional]
    options = {"watched": "WatchOptions", "stream": "TailOptions"}.get(
        operation.mode, "CallOptions"
    )
    if named:
        options += " & {\n" + "".join(f"      {_member(param)};\n" for param in named) + "    }"
    optional = "" if any(param.required for param in named) else "?"
    arguments = [*map(_member, operation.positional), f"options{optional}: {options}"]
    result = "Uint8Array" if operation.mode == "bytes" else type_of(operation.result)
    returns = "AsyncGenerator<{}, void>" if operation.mode == "stream" else "Promise<{}>"
    return (
        f"{_comment(operation.doc, '  ')}  {operation.id.partition('.')[2]}(\n"
        + "".join(f"    {argument},\n" for argument in arguments)
        + f"  ): {returns.format(result)};\n"
    )


def declarations(found: list[Operation], components: Schema) -> str:
    spaces: dict[str, list[Operation]] = {}
    for operation in found:
        spaces.setdefault(operation.id.partition(".")[0], []).append(operation)
    return "\n".join(
        [
            _NOTICE,
            'import type { CallOptions, TailOptions, Upload, WatchOptions } from "./index.js";\n',
            *(_component(name, schema) for name, schema in components.items()),
            *(
                f"export interface {space.title()}Api {{\n{''.join(map(_method, members))}}}\n"
                for space, members in spaces.items()
            ),
            "export interface Api {\n"
            + "".join(f"  readonly {space}: {space.title()}Api;\n" for space in spaces)
            + "}\n",
        ]
    )


def table(found: list[Operation], components: Schema) -> str:
    routes = {
        operation.id: {
            "method": operation.method,
            "path": operation.path,
            "positional": [camel(param.name) for param in operation.positional],
            "params": {
                camel(param.name): [param.place, *filter(None, [shape_of(param.schema)])]
                for param in operation.params
            },
            "mode": operation.mode,
            "returns": shape_of(operation.result),
        }
        for operation in found
    }
    nested = {
        name: {
            camel(field): shape
            for field, kind in schema.get("properties", {}).items()
            if (shape := shape_of(kind))
        }
        for name, schema in components.items()
    }
    frames = {
        tag: type_of({"$ref": ref})
        for tag, ref in components["AgentFrame"]["discriminator"]["mapping"].items()
    }
    return "\n".join(
        [
            _NOTICE,
            _constant("OPERATIONS", 'import("./http.js").Operation', routes),
            _constant("NESTED", "Record<string, string>", {k: v for k, v in nested.items() if v}),
            _constant("FRAMES", "string", frames),
        ]
    )


def _constant(name: str, kind: str, rows: Schema) -> str:
    lines = "".join(f"  {json.dumps(key)}: {json.dumps(row)},\n" for key, row in rows.items())
    return f"/** @type {{Record<string, {kind}>}} */\nexport const {name} = {{\n{lines}}};\n"


def generated() -> dict[Path, str]:
    api = document()
    found, components = operations(api["paths"]), api["components"]["schemas"]
    return {
        SDK / "types" / "api.d.ts": declarations(found, components),
        SDK / "src" / "api.js": table(found, components),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
