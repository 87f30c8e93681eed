"""End-to-end conversations on Slack and Feishu, including responses with optional fields omitted."""

import pytest

both_platforms = pytest.mark.parametrize("platform", ["slack", "feishu"], indirect=True)

DECISION, QUESTION = "We deploy on Tuesdays", "when do we deploy?"


def assert_failed_lookups_narrow_scope(team, break_lookups):
    """Assert that the scope shrinks from the project to the channel once member lookups fail."""
    team.send_message("lead", f"/save {DECISION}")
    team.send_message("mia", "The staging database listens on port 6432", channel="ops")
    assert DECISION in team.mention_bot("mia", QUESTION, channel="ops").text
    assert DECISION in team.send_direct_message("mia", QUESTION).text

    break_lookups()
    answer = team.mention_bot("sam", QUESTION, channel="ops")
    assert answer.replies and "Tuesdays" not in answer.text
    assert (
        "6432"
        in team.mention_bot("sam", "which port does the staging database listen on?", channel="ops").text
    )


@both_platforms
def test_home_view_opens_and_updates_after_click(team):
    team.set_channel("dev", members=["lead", "mia"])
    team.send_message("mia", f"/save {DECISION}")
    home = team.open_home("lead")
    assert (home.only_to, home.channel, DECISION in home.text) == ("lead", None, True)

    click_turn = team.click_button(
        "lead", next(button for button in home.buttons if button.action == "confirm")
    )
    assert team.list_records() == [("D-1", "active", DECISION)]
    if team.platform == "slack":
        updated_home = team.get_home_view("lead")
    else:
        (updated_home,) = (reply for reply in click_turn.replies if reply.only_to == "lead")
        assert team.feishu.sent_messages[-1].id == home.buttons[0].handle[0]
    assert DECISION in updated_home.text and "confirm" not in [
        button.action for button in updated_home.buttons
    ]


@both_platforms
def test_long_answer_is_complete_and_ordered(fake_llm, team):
    lines = [f"第 {index} 步：" + "先备份，再发布。" * 12 for index in range(90)]
    fake_llm.set_response("Explanation", {"text": "\n\n".join(lines)})
    answer = team.mention_bot("mia", "explain ```x = 1```")
    assert len(answer.replies) > 1 and {reply.thread for reply in answer.replies} == {answer.id}
    offsets = [answer.text.index(line) for line in lines]
    assert offsets == sorted(offsets)


def test_source_on_other_platform_is_quoted_without_link(installation):
    slack, feishu = installation.start("slack", "feishu")
    slack.set_channel("dev", project="atlas")
    feishu.set_channel("研发", project="atlas")
    slack.send_message("mia", "The staging database listens on port 6432")
    feishu.send_message("lin", "灰度发布是在周四", channel="研发")

    slack_answer = slack.mention_bot("mia", "灰度发布是什么时候？")
    assert "> 灰度发布是在周四" in slack_answer.text and slack_answer.sources == []
    feishu_answer = feishu.mention_bot(
        "lin", "which port does the staging database listen on?", channel="研发"
    )
    assert (
        "listens on port 6432" in feishu_answer.text and feishu.feishu.sent_messages[-1].rendered.links == []
    )


@pytest.mark.parametrize("platform", ["slack"], indirect=True)
def test_slack_with_optional_fields_omitted_fails_closed(team):
    team.slack.omitted_fields = {
        "channel_type",
        "team",
        "bot_id",
        "is_member",
        "trigger_id",
        "response_metadata",
    }
    team.slack.omitted_fields |= {"is_ext_shared_channel", "event_id", "profile"}
    team.installation.restart_bot()
    lookups = ("conversations.members", "conversations.replies", "users.info", "reactions.add")
    assert_failed_lookups_narrow_scope(
        team, lambda: team.slack.error_statuses.update(dict.fromkeys(lookups, 501))
    )


@pytest.mark.parametrize("platform", ["feishu"], indirect=True)
def test_feishu_with_optional_fields_omitted_fails_closed(team):
    team.feishu.omitted_fields = {
        "tenant_key",
        "event_id",
        "create_time",
        "update_time",
        "expire",
        "sender_type",
    }
    team.feishu.inject_fault("/reactions", None, status=404, times=99)
    team.installation.restart_bot()
    assert_failed_lookups_narrow_scope(
        team, lambda: team.feishu.inject_fault("/members", None, status=404, times=99)
    )
