"""The `my data` command."""

from collections.abc import Sequence

from skills import cards
from skills.request import CommandRequest
from tuskmate.core.events import ChannelKind
from tuskmate.core.replies import Block, Reply, build_bullet, build_note, build_paragraph, build_reply
from tuskmate.memory.user_data import ChannelActivity, get_user_data
from tuskmate.storage.models.directory import Person


def show_user_data(request: CommandRequest) -> Reply:
    user_data = get_user_data(request.session, request.principal, request.person)
    translate = request.translate_string
    return build_reply(
        *cards.render_section(translate("privacy.about_you"), _render_profile(request, user_data.accounts)),
        *cards.render_section(
            translate("privacy.messages", count=user_data.message_count),
            [_render_activity(request, activity) for activity in user_data.activities]
            or [build_paragraph(translate("privacy.none"))],
        ),
        *cards.render_section(
            translate("privacy.latest"),
            [cards.render_quote(request, message) for message in user_data.latest_messages],
        ),
        *cards.render_section(
            translate("privacy.records", count=user_data.record_count),
            [cards.render_line(request, record) for record in user_data.latest_records],
        ),
        build_note(translate("privacy.reach_direct" if request.is_direct else "privacy.reach_room")),
        build_note(translate("privacy.your_choices")),
        private=True,
    )


def _render_profile(request: CommandRequest, accounts: Sequence[Person]) -> list[Block]:
    person = request.person
    names = ", ".join(f"{account.name} ({account.platform.title()})" for account in accounts)
    lines = [request.translate_string("privacy.accounts", names=names)]
    if person.zone:
        lines.append(request.translate_string("privacy.zone", zone=person.zone))
    lines += [
        request.translate_string(f"answer.prefers_{name}_{str(value).lower()}")
        for name, value in person.preferences.items()
    ]
    if person.opted_out:
        lines.append(request.translate_string("privacy.is_opted_out"))
    return list(map(build_bullet, lines))


def _render_activity(request: CommandRequest, activity: ChannelActivity) -> Block:
    channel = activity.channel
    request.dependency_set.add_sources(channel)
    is_direct = channel.kind == ChannelKind.DIRECT
    label = request.translate_string("privacy.direct") if is_direct else f"#{channel.name}"
    first_date = request.format_date(activity.first_sent_at)
    return build_bullet(
        request.translate_string(
            "privacy.in_channel", place=label, count=activity.message_count, day=first_date
        )
    )
