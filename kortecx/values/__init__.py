"""Users' values to bytes and back. No I/O, and stored bytes never choose what is imported.

A value passes through its stored form, which is strict JSON with tagged objects for what JSON
lacks. `_write` builds that form and `_read` undoes it, with `_scalars`, `_sets`, `_mappings` and
`_arrays` for each kind of value. An instance of a user's class is stored as its fields
(`_classes`), and `_restore` rebuilds it from an annotation (`_hints`). `_convert` checks arguments
from outside against the same annotations. `_renames` notices a field that has a new name.

`encode_result` reads back what it is about to store, and refuses a value that would change.
"""

from kortecx.values._classes import type_hints as type_hints
from kortecx.values._codec import convert, decode, encode, encode_result, from_json, to_json
from kortecx.values._form import DEPTH_MAX, RESERVED_KEY, VALUE_BYTES_MAX
from kortecx.values._outlines import hint_of as hint_of
from kortecx.values._outlines import outline as outline

__all__ = [
    "DEPTH_MAX",
    "RESERVED_KEY",
    "VALUE_BYTES_MAX",
    "convert",
    "decode",
    "encode",
    "encode_result",
    "from_json",
    "to_json",
]
