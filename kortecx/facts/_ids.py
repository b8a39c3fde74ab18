"""Ids, refs, names and the hash chain. Every hash is BLAKE3."""

from blake3 import blake3

from kortecx.errors import InvalidInput
from kortecx.facts._labels import without_labels
from kortecx.facts._types import NAME_CHARS_MAX, Blob, Encoding, Pointer

CHAIN_START = bytes(32)
"""The head of a run that has no facts yet: the first `previous` for `chain`."""
_CHAIN_VERSION = b"\x01"


def blob(data: bytes, encoding: Encoding = "bytes") -> Blob:
    """`data` with its pointer, ready for the content store."""
    return Blob(Pointer(blake3(data).hexdigest(), encoding), data)


def derive_id(*parts: str | int | None) -> str:
    """64 hex digits that depend on exactly these parts. The first 32 serve as a run id."""
    return _hash("".join(["-" if part is None else f"{len(str(part))}:{part}" for part in parts]))


def _hash(framed: str) -> str:
    return blake3(framed.encode("utf-8", "surrogatepass")).hexdigest()


def call_id(name: str, input: Pointer | None = None, scope: str = "") -> str:
    """What identical calls share, in any run and under any parent."""
    if input is None:
        return derive_id("call", name, None, None, scope)[:32]
    # This and the next are `derive_id` written out, because every step call pays for them.
    value = f"{len(input.encoding)}:{input.encoding}{len(input.ref)}:{input.ref}"
    return _hash(f"4:call{len(name)}:{name}{value}{len(scope)}:{scope}")[:32]


def step_id(call: str, parent: str | None = None, count: int = 0) -> str:
    """The id of the `count`th identical call under one parent. Position plays no part."""
    above, number = "-" if parent is None else f"{len(parent)}:{parent}", str(count)
    return _hash(f"4:step{len(call)}:{call}{above}{len(number)}:{number}")


def chain(previous: bytes, run_id: str, index: int, data: bytes) -> bytes:
    """A run's head after its fact number `index` (from 0), whose stored bytes are `data`."""
    if index == 0:
        data = without_labels(data)
    return blake3(
        b"".join((_CHAIN_VERSION, previous, run_id.encode(), index.to_bytes(8, "big"), data))
    ).digest()


def clean_name(text: str) -> str:
    """Foreign text as a name: printable and of bounded length. It may lose information."""
    text = text[:NAME_CHARS_MAX]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def check_name(text: object, what: str) -> str:
    """`text` itself, for a name that identifies something and so must not be altered."""
    if not isinstance(text, str) or not text or clean_name(text) != text:
        raise InvalidInput(
            f"{what} must be printable text of 1 to {NAME_CHARS_MAX} characters, not {text!r:.80}."
        )
    return text
