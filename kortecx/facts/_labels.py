"""A run's key, session and tags, stored so that they can be taken out with the chain left whole.

They are often somebody's address, and yet every list filters by them, so they cannot sit behind
a pointer. Instead they come last in the registration's bytes, after a hash of those last bytes:

    {"type":"run_registered","name":"chat","sealed":"<hash>","session":"ann@example.com"}

The chain covers the bytes up to the hash, and the hash covers the rest.
"""

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from kortecx.facts._codec import encode
from kortecx.facts._types import Fact, RunRegistered

_SEAL = b',"sealed":"'
_HASH_CHARS = 64


def stored_form(fact: Fact) -> bytes:
    """`encode`, with a registration's key, session and tags made removable."""
    data = encode(fact)
    if type(fact) is not RunRegistered:
        return data
    given = {"key": fact.key, "session": fact.session, "tags": fact.tags or None}
    labels = {name: label for name, label in given.items() if label is not None}
    if not labels:
        return data
    bare = encode(replace(fact, key=None, session=None, tags=()))
    tail = msgspec.json.encode(labels).removeprefix(b"{")
    return b'%b%b%b",%b' % (bare.removesuffix(b"}"), _SEAL, _hash(tail), tail)


def without_labels(data: bytes) -> bytes:
    """The part of a fact's bytes that the chain covers. It is itself a fact.

    That is all of them, unless they end in labels that match their seal.
    """
    before, seal, rest = data.partition(_SEAL)
    claimed = rest[:_HASH_CHARS]
    tail = rest[_HASH_CHARS:]
    if tail.startswith(b'",') and _hash(tail[2:]) == claimed:
        return b'%b%b%b"}' % (before, seal, claimed)
    return data


def lost_its_labels(data: bytes) -> bool:
    """Whether these are the bytes of a registration whose labels have been taken out."""
    return data.partition(_SEAL)[2][_HASH_CHARS:] == b'"}'


def _hash(data: bytes) -> bytes:
    return blake3(data).hexdigest().encode()
