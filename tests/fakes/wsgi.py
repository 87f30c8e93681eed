"""Serves one of the bot's webhooks on loopback."""

import threading
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server


class _SilentRequestHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serve_application(application):
    """Serve the WSGI `application` on loopback, and yield the port."""
    with make_server("127.0.0.1", 0, application, handler_class=_SilentRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
