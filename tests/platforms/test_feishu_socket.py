"""The Feishu WebSocket connection, in a separate process as in production."""

import pytest
from sqlalchemy import text

from bot.feishu.listener import run_socket
from bot.sync import reconnect
from tests.drivers.feishu import FeishuTeam
from tests.fakes.feishu import FakeFeishu
from tests.fakes.feishu_app import build_settings
from tests.fakes.feishu_delivery import TICKET
from tuskmate.core.errors import OperatorError


@pytest.mark.settings(TUSKMATE_LOG_LEVEL="debug")
def test_conversation_survives_failed_write_and_reconnect(capfd, installation):
    (team,) = installation.start(FeishuTeam(installation, transport="socket"))
    feishu, transaction = team.feishu, team.services.database.begin_transaction
    save_turn = team.mention_bot("mia", "save " + "长" * 1500)  # more than one frame holds

    with transaction() as session:
        initial_connection_time = reconnect.get_connection_time(session, "feishu")
        session.execute(
            text("CREATE TRIGGER full BEFORE INSERT ON messages BEGIN SELECT RAISE(ABORT, 'full'); END")
        )
    feishu.send_message(team.get_channel_id("dev"), team.get_user_id("mia"), "poison")
    assert feishu.delivered[-1][1] == 500
    with transaction() as session:
        session.execute(text("DROP TRIGGER full"))

    feishu.connection_refusals = 2
    feishu.transport.drop_connection()
    team.click_button("lead", save_turn.get_button("confirm"))
    assert team.list_records() == [("D-1", "active", "长" * 1500)]
    with transaction() as session:
        assert reconnect.get_connection_time(session, "feishu") > initial_connection_time
    logs = "".join(capfd.readouterr())
    assert "reconnecting" in logs and TICKET not in logs and "poison" not in logs


@pytest.mark.parametrize(
    ("secret", "expected_error"), [("wrong", "FEISHU_APP_SECRET"), ("app-secret", "long connection")]
)
def test_connection_refused_at_startup_names_cause(secret, expected_error):
    with FakeFeishu() as feishu, pytest.raises(OperatorError, match=expected_error):
        run_socket(build_settings(feishu, FEISHU_APP_SECRET=secret), print)
