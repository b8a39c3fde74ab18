"""A store that only the user's code can make, named so that `kx` and the gateway can open it."""

from kortecx.errors import InvalidInput, KortecxError, NotFound
from kortecx.runtime._define.app import import_code


def store_in_app(code: str, name: str) -> object:
    """The `Log`, `Backend` or `Store` that a file or module has under `name`.

    If it is a function or a class, it is called with no arguments.
    """
    module = import_code(code)
    if not hasattr(module, name):
        raise NotFound(f"{code} has no {name}. Name a Log there, or a function that returns one.")
    found = getattr(module, name)
    try:
        return found() if callable(found) else found
    except KortecxError:
        raise
    except Exception as error:
        raise InvalidInput(
            f"{name}() in {code} could not make the store: {type(error).__name__}: {error}"
        ) from error
