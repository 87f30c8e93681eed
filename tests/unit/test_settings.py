"""Unknown TUSKMATE_ variables, and the normalization of REDIS_URL."""

from pathlib import Path

import pytest

from tuskmate.core.errors import OperatorError
from tuskmate.core.settings import load_settings


@pytest.mark.parametrize("source", ["the environment", ".env"])
@pytest.mark.parametrize(
    ("name", "closest_name"),
    [
        ("TUSKMATE_MASK_CONTACT", "TUSKMATE_MASK_CONTACTS"),
        ("tuskmate_time_zone", "TUSKMATE_TIMEZONE"),
        ("TUSKMATE_DATABASE_URL", "DATABASE_URL"),
        ("TUSKMATE_PORT", "PORT"),
        ("TUSKMATE_EMBEDDING_MODEL_NAME", "TUSKMATE_EMBEDDING_MODEL"),
    ],
)
def test_unknown_variable_stops_the_command(command, source, name, closest_name):
    if source == ".env":
        Path(".env").write_text(f"{name}=hunter2\n", encoding="utf-8-sig")
    result = command("list", check=False, **({} if source == ".env" else {name: "hunter2"}))
    assert result.exit_code == 1
    assert (
        result.stderr
        == f"Error: Unknown variable {name} in {source}: the closest setting is {closest_name}\n"
    )


def test_service_link_variables_and_other_programs_variables_are_ignored(monkeypatch):
    variables = {
        "TUSKMATE_SERVICE_HOST": "127.0.0.1",
        "TUSKMATE_SERVICE_PORT": "80",
        "TUSKMATE_SERVICE_PORT_HTTP_METRICS": "80",
        "TUSKMATE_PORT": "tcp://127.0.0.1:80",
        "TUSKMATE_PORT_80_TCP": "tcp://127.0.0.1:80",
        "TUSKMATE_PORT_80_TCP_PROTO": "tcp",
        "TUSKMATE_PORT_80_TCP_PORT": "80",
        "TUSKMATE_PORT_80_TCP_ADDR": "127.0.0.1",
        "TUSKMATE_REDIS_MASTER_SERVICE_HOST": "127.0.0.1",
        "TUSKMATE_REDIS_MASTER_PORT": "tcp://127.0.0.1:6379",
        "TUSKMATE_WEB_1_PORT_53_UDP": "udp://127.0.0.1:53",
        "TUSKMATE_NAME": "/proxy/tuskmate",
        "TUSKMATE_ENV_LANG": "C.UTF-8",
        "TUSKMATE_EMPTY": "",
        "tuskmate_mask_contacts": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    Path(".env").write_text("POSTGRES_PASSWORD=secret\n# TUSKMATE_MASK_CONTACT=true\n")
    settings = load_settings()
    assert (settings.port, settings.mask_contacts) == (3000, True)


@pytest.mark.parametrize(
    "url", ["rediss://:hunter2@127.0.0.1?ssl_cert_reqs=always", "rediss://:[hunter2]@[127.0.0.1"]
)
def test_invalid_redis_url_is_reported_without_its_password(url):
    with pytest.raises(OperatorError, match="REDIS_URL should") as exc_info:
        load_settings(REDIS_URL=url)
    assert "hunter2" not in str(exc_info.value)
