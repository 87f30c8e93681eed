"""The HTTP server for the platforms' webhooks, health checks and metrics."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress.server import create_server

from api import monitoring
from bot.platform import MAX_REQUEST_BYTES
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import log
from tuskmate.services import Services


@contextmanager
def serve_http(services: Services, webhooks: Mapping[str, WSGIApplication]) -> Iterator[None]:
    settings, routes = services.settings, {**monitoring.build_routes(services), **webhooks}

    def route_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return routes.get(environ["PATH_INFO"], _respond_not_found)(environ, start_response)

    try:
        server = create_server(
            route_request,
            host=settings.host,
            port=settings.port,
            threads=8,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
    except (OSError, ValueError) as error:
        message = f"Cannot listen on {settings.host}:{settings.port} ({error}). Set HOST or PORT."
        if webhooks or "port" in settings.model_fields_set:
            raise OperatorError(message) from None
        log.warning(message)  # socket listeners need no HTTP server
        yield
        return
    threading.Thread(target=server.run, daemon=True).start()
    log.info("listening", host=settings.host, port=settings.port)
    try:
        yield
    finally:
        server.close()


def _respond_not_found(_environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    start_response("404 Not Found", [("Content-Type", "text/plain")])
    return [b"Not found\n"]
