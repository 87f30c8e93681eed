"""Redaction as users see it in chat."""

import pytest
from sqlalchemy import select

from tuskmate.core.events import ChannelInfo, File, MessageEvent, UserInfo
from tuskmate.memory import directory, ingestion
from tuskmate.storage.models.messages import Message

PASSWORD = "Rk5#ploverT8"


def test_answer_does_not_quote_a_password(team):
    team.send_message("sam", f"the password for the billing replica is {PASSWORD}")
    answer = team.mention_bot("mia", "what is the billing replica password?").text
    assert "billing replica is [secret]" in answer
    assert PASSWORD not in answer


def test_answer_quotes_a_meeting_link_unchanged(team):
    link = "https://meet.example.com/j/5550001111?pwd=Vq83LmZx0TbR5nWc7HdK.1"
    team.send_message("sam", f"The retro call link: {link}")
    assert link in team.mention_bot("mia", "what is the retro call link?").text


@pytest.mark.parametrize(
    "text",
    ["Every team password goes to 1Password", "Pin csrftoken to 4.1.0-rc3", "后台密码改为Argon2id加密"],
)
def test_save_preserves_text_about_credentials(team, text):
    response = team.send_message("lead", f"/save {text}")
    assert team.list_records() == [("D-1", "active", text)]
    assert "[secret]" not in response.text


def test_save_reports_a_masked_secret(team):
    for _ in range(2):  # a new record, then a restatement of it
        response = team.send_message("lead", f"/save fact: The kiosk password is {PASSWORD}")
        assert "so I saved [secret] instead" in response.text
    assert team.list_records() == [("F-1", "active", "The kiosk password is [secret]")]


def test_review_reports_a_literal_password_and_not_a_variable(team):
    added_lines = f"+signup(email, password=password2)\n+SMTP_PASSWORD_LIVE = '{PASSWORD}'"
    review = team.mention_bot(
        "sam", f"review\n--- a/mail.py\n+++ b/mail.py\n@@ -1 +1,3 @@\n import os\n{added_lines}"
    )
    assert "mail.py:3 This line adds a secret" in review.text
    assert "mail.py:2" not in review.text


def test_file_names_are_redacted_when_stored_and_when_edited(team):
    team.send_message("sam", "hello")
    post = MessageEvent(
        platform="terminal",
        channel=ChannelInfo(id="dev"),
        id="upload",
        author=UserInfo(id="sam"),
        text="notes",
    )
    for extension, edited_at in [("txt", None), ("patch", post.at)]:
        update = {"files": (File(name=f"password {PASSWORD}.{extension}"),), "edited_at": edited_at}
        with team.services.database.begin_transaction() as session:
            channel = directory.find_channel(session, "terminal", "dev")
            ingestion.store_messages(
                session, team.services.settings, channel, [post.model_copy(update=update)]
            )
            (file,) = session.scalar(select(Message.files).where(Message.external_id == "upload"))
        assert file["name"] == f"password [secret].{extension}"
