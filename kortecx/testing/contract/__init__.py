"""What every log and every storage backend must do, as pytest tests.

`LogContract` takes the fixture `open_log`. `BackendContract` takes a new, empty backend:

class TestMyBackend(BackendContract):
    @pytest.fixture
    def backend(self):
        with closing(MyBackend()) as backend:
            yield backend
"""

from kortecx.errors import MissingExtra

try:
    import pytest
except ImportError as error:
    raise MissingExtra.named("testing", "The backend contract") from error

pytest.register_assert_rewrite(
    *(f"{__name__}.{part}" for part in ("_content", "_index", "_journal", "_leases", "_log"))
)

from kortecx.testing.contract._content import ContentContract  # noqa: E402
from kortecx.testing.contract._index import IndexContract  # noqa: E402
from kortecx.testing.contract._journal import JournalContract  # noqa: E402
from kortecx.testing.contract._leases import LeasesContract  # noqa: E402
from kortecx.testing.contract._log import LogContract  # noqa: E402

__all__ = ["BackendContract", "LogContract"]


class BackendContract(JournalContract, IndexContract, LeasesContract, ContentContract):
    """Subclass this under a name that starts with `Test`, and define the fixture `backend`."""
