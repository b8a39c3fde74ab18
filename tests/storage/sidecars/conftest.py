from tests.support.written import backend, on_disk  # noqa: F401
