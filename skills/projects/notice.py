"""The notices that the bot posts when it joins a channel, and when the channel's project changes."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from skills.request import ChannelContext
from tuskmate.core.replies import Reply, build_bullet, build_paragraph, build_reply
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Project
from tuskmate.storage.session import Session
from tuskmate.text.normalization import detect_language, detect_main_language


def post_join_notice(
    services: Services, session: Session, channel: Channel, *, history: Sequence[str] | None
) -> None:
    """`history` is a sample of the channel's messages, or None if the platform does not provide history."""
    context, days = ChannelContext.for_channel(services, session, channel), services.settings.backfill_days
    has_chinese_name = detect_language(channel.name) == "zh"
    context.language = detect_main_language(history or []) or ("zh" if has_chinese_name else context.language)
    if history is None:
        storage_notice = context.translate_string(f"notice.no_history_{channel.platform}")
    else:
        storage_notice = context.translate_string(
            "notice.stored_with_past" if days else "notice.stored", days=days
        )
    lines = [
        storage_notice,
        describe_audience(context),
        _describe_hosts(context),
        context.translate_string("notice.opt_out"),
    ]
    context.post_reply(
        build_reply(build_paragraph(context.translate_string("notice.hello")), *map(build_bullet, lines))
    )


def describe_audience(context: ChannelContext) -> str:
    """Return a sentence that states whether the channel is shared with its project."""
    return context.translate_string(
        "notice.shared" if context.channel.shared else "notice.closed", project=context.channel.project.name
    )


def render_project_change(context: ChannelContext, locale_key: str, project: Project) -> Reply:
    text = context.translate_string(locale_key, project=project.name)
    return build_reply(build_paragraph(text), build_paragraph(describe_audience(context)))


def _describe_hosts(context: ChannelContext) -> str:
    llm, embedding_url = context.services.llm, context.services.settings.embedding_url
    hosts = {llm.host if llm else None, urlsplit(embedding_url or "").hostname}
    host_names = ", ".join(sorted(filter(None, hosts)))
    return (
        context.translate_string("notice.model", hosts=host_names)
        if host_names
        else context.translate_string("notice.no_model")
    )
