from tests.support.written import backend, folder  # noqa: F401
