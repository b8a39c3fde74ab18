"""The runtime's way to `kortecx.values.signatures`."""

from kortecx.values.signatures import annotations_of, signature_of

__all__ = ["annotations_of", "signature_of"]
