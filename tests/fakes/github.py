"""A fake GitHub Enterprise server on loopback, with one public and one private repository."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "token-for-tests"


@contextmanager
def serve_fake_github(diff):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_authenticated = self.headers["Authorization"] == f"Bearer {TOKEN}"
            repositories = ["open", "closed"] if is_authenticated else ["open"]
            is_visible = self.path in [f"/api/v3/repos/acme/{name}/pulls/7" for name in repositories]
            self.send_response(200 if is_visible else 404)
            self.end_headers()
            self.wfile.write(diff.encode() if is_visible and "diff" in self.headers["Accept"] else b"{}")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
