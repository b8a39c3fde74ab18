"""The gateway: every operation of `KxClient` over HTTP, with streams, a worker and the console."""

from importlib.util import find_spec

from kortecx.errors import MissingExtra

if not all(map(find_spec, ("starlette", "uvicorn", "websockets", "prometheus_client"))):
    raise MissingExtra.named("server", "The gateway")

from kortecx_server._access import Caller, Token, read_tokens
from kortecx_server._app import Gateway, create_app
from kortecx_server._limits import GatewayLimits
from kortecx_server._serve import serve

__all__ = ["Caller", "Gateway", "GatewayLimits", "Token", "create_app", "read_tokens", "serve"]
