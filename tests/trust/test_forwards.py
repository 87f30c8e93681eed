"""Forwarded text follows its original. The forwarder's own text is kept."""

import pytest
from sqlalchemy import delete

from tests.residual_data import find_residual_text
from tests.trust.test_consent import import_export, list_texts, write_history
from tuskmate.storage.models.forwards import ForwardLink

ORIGINAL_TEXT = "We decided to move the servers to Zanzibar\nThe Quokka team pays"
COMMENT = "look at this\n> my own quote"


@pytest.fixture
def team(installation):
    (slack_team,) = installation.start("slack")
    for channel in ("dev", "ops"):
        slack_team.set_channel(channel, members=["lead", "mia", "tom"])
    return slack_team


def build_share(team, timestamp, *, text=ORIGINAL_TEXT, author="mia"):
    return {
        "is_share": True,
        "is_msg_unfurl": True,
        "author_id": team.get_user_id(author),
        "author_name": author,
        "from_url": f"https://a.slack.com/archives/{team.get_channel_id('ops')}"
        f"/p{timestamp.replace('.', '')}",
        "ts": timestamp,
        "text": text,
    }


def post_original(team, *, is_stored=True):
    if is_stored:
        return team.send_message("mia", ORIGINAL_TEXT, channel="ops").id
    return write_history(team, "mia", ORIGINAL_TEXT, channel="ops", age_days=200)["ts"]


def run_action(team, action, timestamp):
    match action:
        case "delete":
            team.slack.delete_message(team.get_channel_id("ops"), timestamp)
        case "edit":
            team.slack.edit_message(team.get_channel_id("ops"), timestamp, "Nothing is decided")
        case "delete my data":
            team.click_button("mia", team.mention_bot("mia", action).get_button("erase_person"))
        case "erase channel":
            team.click_button(
                "lead", team.mention_bot("lead", action, channel="ops").get_button("erase_channel")
            )
        case _:
            team.mention_bot("mia" if action == "opt out" else "lead", action, channel="ops")
    team.wait_until_idle()


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("action", ["delete", "edit", "delete my data", "erase channel"])
def test_forward_is_removed_with_its_original(team, action, is_stored):
    timestamp = post_original(team, is_stored=is_stored)
    other_share = build_share(team, "1700000000.000100", text="lunch is in Timbuktu", author="lead")
    other_share["from_url"] = "https://a.slack.com/archives/C9/p1700000000000100"
    forward = team.send_message("tom", COMMENT, attachments=[build_share(team, timestamp), other_share])
    team.use_shortcut("lead", "save", forward)
    assert "Zanzibar" in str(team.list_records())

    run_action(team, action, timestamp)
    assert not find_residual_text(team, "Zanzibar", "Quokka")
    assert f"{COMMENT}\n> lead: lunch is in Timbuktu" in list_texts(team)

    team.edit_message(forward, "new comment")  # Slack sends the attachments again
    assert "new comment\n> lead: lunch is in Timbuktu" in list_texts(team)


@pytest.mark.parametrize("action", ["opt out", "pause", "delete", "delete my data", "erase channel"])
def test_blocked_forward_is_not_stored_from_any_source(team, action, tmp_path):
    timestamp = post_original(team, is_stored=False)
    run_action(team, action, timestamp)
    attachments = [build_share(team, timestamp)]

    team.send_message("tom", "live", attachments=attachments)
    team.send_message("tom", "", attachments=attachments)
    team.slack.store_message(
        team.get_channel_id("dev"), team.get_user_id("tom"), "history", attachments=attachments
    )
    team.installation.restart_bot()
    exported_message = {
        "user": team.get_user_id("tom"),
        "ts": team.slack.create_timestamp(),
        "attachments": attachments,
    }
    import_export(team, tmp_path / "export", {"dev": [exported_message | {"text": "export"}]})
    assert {"live", "history", "export"} <= list_texts(team)
    assert not find_residual_text(team, "Zanzibar", "Quokka")


@pytest.mark.both_stacks
def test_downtime_opt_out_removes_forwards_of_later_messages(team):
    write_history(team, "mia", f"<@{team.get_user_id('tuskmate')}> opt out", channel="ops")
    team.send_message("tom", COMMENT, attachments=[build_share(team, post_original(team))])
    assert find_residual_text(team, "Zanzibar")
    team.installation.restart_bot()
    assert COMMENT in list_texts(team)
    assert not find_residual_text(team, "Zanzibar", "Quokka")


def test_unlinked_forward_is_linked_when_history_is_read_again(team):
    timestamp = post_original(team)
    team.send_message("tom", COMMENT, attachments=[build_share(team, timestamp)])
    with team.services.database.begin_transaction() as session:
        session.execute(delete(ForwardLink))
    run_action(team, "delete", timestamp)
    assert find_residual_text(team, "Zanzibar")
    team.installation.restart_bot()
    assert COMMENT in list_texts(team)
    assert not find_residual_text(team, "Zanzibar", "Quokka")
