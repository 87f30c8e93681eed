from datetime import timedelta

import pytest
from sqlalchemy import func, select

from tests.residual_data import find_residual_text
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import MessageEvent, UserInfo
from tuskmate.jobs.payloads import ApplyRetention, AuditRecords
from tuskmate.memory import directory, ingestion
from tuskmate.memory.erasure import bulk_deletion
from tuskmate.memory.projects import linking
from tuskmate.storage.models.messages import Message


def import_history(team, user, texts, *, days_ago=1):
    sent_at = get_utc_now() - timedelta(days=days_ago)
    with team.services.database.begin_transaction() as session:
        channel = session.scalars(select(Message).order_by(Message.id)).first().channel
        author = UserInfo(id=user if team.platform == "terminal" else team.get_user_id(user))
        event_fields = {"platform": team.platform, "channel": {"id": channel.external_id}, "at": sent_at}
        events = [
            MessageEvent(**event_fields, id=f"old {hash(text)}", author=author, text=text) for text in texts
        ]
        return len(ingestion.store_messages(session, team.services.settings, channel, events))


@pytest.mark.every_platform
def test_my_data_is_scoped_and_deletion_erases_only_own_messages_once(team):
    team.send_message("mia", "我们决定把机房搬到桑给巴尔")
    team.send_message("tom", "lunch is in Timbuktu")
    team.set_channel("leads", private=True, members=["mia"])
    team.send_message("mia", "the Quokka deal is off", channel="leads")

    (reply,) = team.mention_bot("mia", "你记了我哪些信息？").replies
    assert reply.only_to == "mia"
    assert "桑给巴尔" in reply.text
    assert not any(hidden_text in reply.text for hidden_text in ("Quokka", "leads", "Timbuktu"))
    assert "Quokka" in team.send_direct_message("mia", "my data").text

    erase_button = team.send_direct_message("mia", "删除我的数据").get_button("erase_person")
    assert find_residual_text(team, "Quokka")
    assert "已删除你的消息" in team.click_button("mia", erase_button).text
    assert not find_residual_text(team, "Quokka", "桑给巴尔")
    assert find_residual_text(team, "Timbuktu")
    assert import_history(team, "mia", ["an old word on the Quokka deal"]) == 0

    team.send_message("mia", "the Wombat deal is on")
    assert "已处理或已过期" in team.click_button("mia", erase_button).text
    assert find_residual_text(team, "Wombat")


@pytest.mark.both_stacks
def test_data_deletion_covers_linked_accounts_and_multiple_batches(team):
    team.send_message("mia_sh", "the Quokka deal is off")
    team.send_message("mia", "hello")
    import_history(
        team, "mia", [f"Zanzibar {index}" for index in range(bulk_deletion.MESSAGE_BATCH_SIZE + 5)]
    )
    with team.services.database.begin_transaction() as session:
        linking.merge_accounts(
            session, *(directory.find_person(session, "terminal", name) for name in ("mia", "mia_sh"))
        )
    team.click_button("mia", team.mention_bot("mia", "delete my data").get_button("erase_cancel"))
    assert find_residual_text(team, "Quokka")

    assert (
        "Done"
        in team.click_button(
            "mia", team.mention_bot("mia", "Delete my data!").get_button("erase_person")
        ).text
    )
    assert not find_residual_text(team, "Quokka", "Zanzibar")


@pytest.mark.both_stacks
@pytest.mark.parametrize(
    ("user", "stop_command", "start_command"), [("mia", "退出记录", "opt in"), ("lead", "pause", "恢复记录")]
)
def test_request_during_exclusion_is_answered_then_erased(team, user, stop_command, start_command):
    team.send_message("lead", "/save We deploy on Tuesdays")
    assert "Only an admin" in team.mention_bot("mia", "pause").text
    team.mention_bot(user, stop_command)

    team.send_message("mia", "We decided to move to Zanzibar")
    assert "Tuesdays" in team.mention_bot("mia", "when do we deploy, Quokka?").text
    team.send_message("mia", "/save Standups start_command at ten")
    assert not find_residual_text(team, "Zanzibar", "Quokka")
    assert team.list_records()[1] == ("D-2", "proposed", "Standups start_command at ten")

    assert team.mention_bot(user, start_command).replies
    team.send_message("mia", "lunch is in Timbuktu")
    assert find_residual_text(team, "Timbuktu")


@pytest.mark.both_stacks
def test_confirmed_records_survive_retention_but_not_channel_erasure(team):
    expired_at = get_utc_now() - timedelta(days=100)
    decision_turn = team.send_message("mia", "We decided to deploy from Zanzibar on Tuesdays", at=expired_at)
    team.send_message("mia", "/save Standups are held in Timbuktu", at=expired_at)
    team.send_message("lead", "/save fact: The racks stand in Kathmandu", at=expired_at)
    team.send_message("tom", "the Quokka party was fun", at=expired_at)
    team.send_message("tom", "the Wombat party is next")
    team.send_message("tom", "the Numbat party is elsewhere", channel="ops")
    team.mention_bot("lead", "confirm D-1")
    assert "from 1 to" in team.mention_bot("lead", "retention 0 days").text
    assert (
        "90 天"
        in team.click_button("lead", team.mention_bot("lead", "保留期 ９０ 天").get_button("retention")).text
    )

    team.run_periodic_task(ApplyRetention)
    team.run_periodic_task(AuditRecords)
    assert not find_residual_text(team, "Quokka", "Timbuktu")
    show_turn = team.mention_bot("tom", "show D-1")
    assert ("Zanzibar" in show_turn.text, "mia" in show_turn.text, show_turn.sources) == (
        True,
        True,
        [decision_turn.id],
    )
    assert import_history(team, "tom", ["an old word on Quokka"], days_ago=95) == 0
    team.delete_message(decision_turn)
    assert not find_residual_text(team, "Zanzibar")

    assert "Only an admin" in team.mention_bot("tom", "erase channel").text
    assert (
        "At lead's request"
        in team.click_button(
            "lead", team.mention_bot("lead", "erase channel").get_button("erase_channel")
        ).text
    )
    assert not find_residual_text(team, "Wombat", "Kathmandu")
    with team.services.database.begin_transaction() as session:
        assert session.scalar(select(func.count()).where(~Message.erased)) == 1
