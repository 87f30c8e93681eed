"""Projects, and linking channels and accounts by code."""

import json
import re
from datetime import timedelta

from sqlalchemy import update

from tuskmate.core.clock import get_utc_now
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.links import LinkCode

SECRET, QUESTION = "The reorg starts in March", "when does the reorg start?"


def extract_link_code(turn):
    return re.search(r"\w{4}-\w{4}-\w{4}", turn.text)[0]


def dump_tables(team):
    with team.services.database.begin_transaction() as session:
        return str([session.execute(table.select()).all() for table in Base.metadata.sorted_tables])


def test_link_codes_connect_channels_and_accounts_across_platforms(installation):
    slack, feishu = installation.start("slack", "feishu")
    assert len(slack.set_channel("dev").replies) == 1
    feishu.set_channel("研发", private=True, members=["lead", "小王"])
    save_turn = feishu.send_message(
        "小王", "/保存 登录态用 Redis session，不用 JWT，因为要能强制下线", channel="研发"
    )
    feishu.click_button("lead", save_turn.get_button("confirm"))
    question = "what did we decide about login sessions, and why?"

    assert "create project" in slack.mention_bot("lead", "link").text
    slack.mention_bot("lead", "create project Apollo")
    issue_turn = slack.mention_bot("lead", "link")
    code = extract_link_code(issue_turn)
    assert [reply.only_to for reply in issue_turn.replies] == ["lead"]
    assert code not in dump_tables(slack)

    assert "管理员" in feishu.mention_bot("小王", f"关联 {code}", channel="研发").text
    acceptance_turn = feishu.mention_bot("lead", f"关联{code.lower()}", channel="研发")
    assert "别人" in feishu.click_button("小王", acceptance_turn.get_button("link_agree", "shared")).text
    feishu.click_button("lead", acceptance_turn.get_button("link_agree", "shared"))
    confirmation_turn = slack.wait_until_idle()
    assert [reply.only_to for reply in confirmation_turn.replies] == ["lead"]
    assert f"lead (Feishu account {feishu.get_user_id('lead')})" in confirmation_turn.text
    assert "Redis" not in slack.mention_bot("sam", question).text

    slack.click_button("lead", confirmation_turn.get_button("link_confirm"))
    assert "已共享给项目“apollo”" in feishu.wait_until_idle().text
    answer = slack.mention_bot("sam", question).text
    assert all(substring in answer for substring in ("D-1", "因为要能强制下线", "小王"))

    feishu.set_channel("leads", private=True, members=["mia"])
    feishu.send_message("mia", SECRET, channel="leads")
    assert "March" not in slack.send_direct_message("mia", QUESTION).text
    redeem_turn = feishu.send_direct_message(
        "mia", f"link {extract_link_code(slack.send_direct_message('mia', 'link'))}"
    )
    feishu.click_button("mia", redeem_turn.get_button("link_agree"))
    slack.click_button("mia", slack.wait_until_idle().get_button("link_confirm"))
    assert "March" in slack.send_direct_message("mia", QUESTION).text
    feishu.send_direct_message("mia", "取消关联")
    assert "March" not in slack.send_direct_message("mia", QUESTION).text


def test_link_code_is_single_use_expires_and_requires_issuer_confirmation(team):
    team.mention_bot("lead", "create project apollo")
    team.send_message("lead", SECRET)
    code = extract_link_code(team.mention_bot("lead", "link"))
    assert "already in" in team.mention_bot("lead", f"link {code}").text
    assert "links a channel" in team.send_direct_message("lead", f"link {code}").text
    assert "mistyped" in team.mention_bot("lead", f"link {code[:-1]}", channel="ops").text

    full_width_code = "".join(chr(ord(character) + 0xFEE0) for character in code)
    redeem_turn = team.mention_bot("lead", f"link `{full_width_code}`", channel="ops")
    assert "used or expired" in team.mention_bot("lead", f"link {code}", channel="qa").text
    assert team.click_button("mia", redeem_turn.get_button("link_confirm")).replies == []
    team.click_button("lead", redeem_turn.get_button("link_cancel"))
    assert "already done" in team.click_button("lead", redeem_turn.get_button("link_confirm")).text

    expired_turn = team.mention_bot(
        "lead", f"link {extract_link_code(team.mention_bot('lead', 'link'))}", channel="ops"
    )
    unused_code = extract_link_code(team.send_direct_message("lead", "link"))
    with team.services.database.begin_transaction() as session:
        session.execute(update(LinkCode).values(expires_at=get_utc_now() - timedelta(seconds=1)))
    assert "expired" in team.click_button("lead", expired_turn.get_button("link_confirm")).text
    assert "expired" in team.send_direct_message("mia", f"link {unused_code}").text
    assert "March" not in team.mention_bot("lead", QUESTION, channel="ops").text


def test_private_channel_linked_as_closed_is_hidden_until_shared(team):
    team.mention_bot("lead", "create project apollo")
    team.set_channel("leads", private=True)
    team.send_message("lead", SECRET, channel="leads")
    acceptance_turn = team.mention_bot(
        "lead", f"link {extract_link_code(team.mention_bot('lead', 'link'))}", channel="leads"
    )
    confirmation_turn = team.click_button("lead", acceptance_turn.get_button("link_agree", "closed"))
    team.click_button("lead", confirmation_turn.get_button("link_confirm"))
    assert "#dev" in team.mention_bot("mia", "project", channel="leads").text

    def is_secret_visible():
        return "March" in team.mention_bot("sam", QUESTION).text

    assert "Only an admin" in team.mention_bot("mia", "share", channel="leads").text
    assert not is_secret_visible()
    team.mention_bot("lead", "共享", channel="leads")
    assert is_secret_visible()
    team.mention_bot("lead", "unlink", channel="leads")
    assert not is_secret_visible()


def test_account_code_is_refused_outside_direct_messages(team):
    assert "only in direct" in team.mention_bot("mia", "link account").text
    code = extract_link_code(team.send_direct_message("mia", "link"))
    assert "from this account" in team.send_direct_message("mia", f"link {code}").text
    assert "cancelled it" in team.mention_bot("sam", f"link {code}").text
    assert "used or expired" in team.send_direct_message("sam", f"link {code}").text
    assert "always closed" in team.send_direct_message("mia", "share").text


def test_project_commands_require_admin_rights_and_valid_arguments(team):
    assert "Only an admin" in team.mention_bot("mia", "create project apollo").text
    assert "taken" in team.mention_bot("lead", "create project Feishu").text
    for sentence in ("创建项目的流程是什么", "link to the dashboard?", "create project plans for next year"):
        team.mention_bot("lead", sentence)
    assert "project “terminal”" in team.mention_bot("lead", "project").text

    team.mention_bot("lead", "创建项目 阿波罗")
    assert "已被使用" in team.mention_bot("lead", "创建项目：阿波罗", channel="ops").text
    assert "Only an admin of project" in team.mention_bot("mia", "add admin @mia").text
    assert "Mention" in team.mention_bot("lead", "add admin mia").text
    assert "without an admin" in team.mention_bot("lead", "remove admin @lead").text
    team.mention_bot("lead", "add admin @mia")
    assert "admins: mia, lead" in team.mention_bot("sam", "project").text.replace("lead, mia", "mia, lead")
    assert extract_link_code(team.mention_bot("mia", "link"))
    team.mention_bot("lead", "移除管理员 @mia")
    assert "Only an admin" in team.mention_bot("mia", "link").text


def test_cli_links_private_channel_adds_admin_and_lists_project(team, tuskmate):
    team.set_channel("leads", private=True, members=["mia"])
    tuskmate("project", "link", "#Leads", "Apollo")
    tuskmate("project", "admin", "apollo", "mia")
    project = json.loads(tuskmate("project", "list", "--json").stdout.splitlines()[0])
    assert (project["project"], project["admins"]) == ("apollo", ["mia"])
    assert [(channel["name"], channel["sharing"]) for channel in project["channels"]] == [("leads", "closed")]
    assert "no channel called" in tuskmate("project", "link", "nowhere", "apollo", check=False).stderr
