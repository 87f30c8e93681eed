"""With a rediss:// URL, the broker and the cache verify the server's certificate and host name."""

import subprocess

import pytest
from kombu.exceptions import OperationalError

from tests.servers import Server, find_program, get_free_port
from tuskmate.core.settings import load_settings
from tuskmate.services import Services
from workers.app import create_app

pytestmark = pytest.mark.skipif(
    not (find_program("redis-server") and find_program("openssl")), reason="needs redis-server and openssl"
)


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    """Yield the port of a Redis server and its self-signed certificate, which is valid only for localhost."""
    directory, port = tmp_path_factory.mktemp("tls"), get_free_port()
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = ["req", "-x509", "-nodes", "-newkey", "rsa:2048", "-keyout", key, "-out", certificate]
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([find_program("openssl"), *request, *names], check=True, capture_output=True)
    address = ["--bind", "127.0.0.1", "--port", "0", "--tls-port", str(port)]
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    server = Server([find_program("redis-server"), *address, *tls, "--save", "", "--dir", directory], port)
    server.start()
    try:
        server.wait_until_listening()
        yield port, certificate
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("host", "suffix", "is_in_trust_store", "expected_error"),
    [
        ("localhost", "", True, None),
        ("localhost", "/1?ssl_ca_certs={certificate}&ssl_cert_reqs=CERT_REQUIRED", False, None),
        ("127.0.0.1", "?ssl_cert_reqs=none", False, None),
        ("localhost", "", False, "self.signed certificate"),
        ("localhost", "/0?ssl_cert_reqs=#fragment", False, "self.signed certificate"),
        ("127.0.0.1", "", True, "mismatch"),
        ("127.0.0.1", "?ssl_ca_certs={certificate}", False, "mismatch"),
    ],
)
def test_broker_and_cache_verify_the_server(
    tls_server, tmp_path, monkeypatch, host, suffix, is_in_trust_store, expected_error
):
    port, certificate = tls_server
    if is_in_trust_store:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("REDIS_URL", f"rediss://{host}:{port}{suffix.format(certificate=certificate)}")
    services = Services.from_settings(load_settings(home=tmp_path))

    services.cache.set_value("key", "value", ttl_seconds=60)
    assert services.cache.get_value("key") == (None if expected_error else "value")

    app = create_app(services.settings)
    for connection in (app.connection_for_read(), app.connection_for_write()):
        with connection:
            if expected_error:
                with pytest.raises(OperationalError, match=expected_error):
                    connection.ensure_connection(max_retries=0)
            else:
                assert connection.default_channel.client.ping()
