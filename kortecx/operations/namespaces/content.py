"""Values by their ref."""

from msgspec import Struct

from kortecx.errors import NotFound, TooLarge
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import Hash, RunRef, Upload

UPLOAD_BYTES_MAX = 64 * 1024 * 1024

# One sentence with nothing variable in it, so that a refusal tells nothing about what exists.
_OUT_OF_SCOPE = (
    "That ref is not in the scope asked for. "
    "Name the run that holds it, or, for your own uploads, name no run."
)


class Uploaded(Struct, frozen=True):
    content_ref: str
    len: int


class Content(Namespace[Mode]):
    _name = "content"

    @operation("GET", "/content/{ref}")
    def get(self, ref: Hash, *, instance_id: RunRef | None = None) -> bytes:
        """The bytes behind a ref that the run holds or, with no run, that the caller uploaded.

        A ref that is missing and one that is someone else's get the same refusal.
        """
        content, ref = self._site.store.content, ref.lower()
        try:
            if instance_id is None:
                in_scope = content.uploaded_by(ref, self._site.party)
            else:
                in_scope = content.held_by(ref, self._site.run_id(instance_id))
            if in_scope:
                return content.get(ref)
        except NotFound:
            pass
        raise NotFound(_OUT_OF_SCOPE)

    @operation("POST", "/content", creates=True)
    def put(self, data: Upload) -> Uploaded:
        """Keep up to 64 MiB for the caller, who alone can read it back."""
        payload = data if isinstance(data, bytes) else data.read(UPLOAD_BYTES_MAX + 1)
        if len(payload) > UPLOAD_BYTES_MAX:
            raise TooLarge(f"An upload may take {UPLOAD_BYTES_MAX:,} bytes, and this takes more.")
        return Uploaded(self._site.store.content.upload(payload, self._site.party), len(payload))
