"""Connects the app to the fake Feishu: its settings, and a server for the webhook."""

from contextlib import contextmanager

from tests.fakes.feishu_delivery import Webhook
from tests.fakes.wsgi import serve_application
from tuskmate.core.settings import Settings


def build_settings(feishu, **overrides):
    return Settings(_env_file=None, **feishu.get_environment() | overrides)


@contextmanager
def connect_webhook(feishu, application):
    """Deliver the events of `feishu` to the WSGI `application` until the context exits."""
    with serve_application(application) as port:
        feishu.transport = Webhook(f"http://127.0.0.1:{port}/feishu/events")
        try:
            yield feishu.transport
        finally:
            feishu.transport.close()
            feishu.transport = None
