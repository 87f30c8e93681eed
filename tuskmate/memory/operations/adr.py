"""Decisions as architecture decision records, in Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo

from tuskmate.storage.models.records import Record
from tuskmate.text.normalization import truncate_text

_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&!$@]|^[-+=]|(?<=\d)[.)](?= )|:(?=//)", re.MULTILINE)
_MERMAID_MARKUP = re.compile(r"[^\w ,，。、：？…-]")


def render_documents(decisions: Sequence[Record], zone: tzinfo) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text. The files refer only to members of `decisions`."""
    decisions_by_id = {decision.id: decision for decision in decisions}
    replacements = [
        (older_record, decisions_by_id[older_record.superseded_by_id])
        for older_record in decisions
        if older_record.superseded_by_id in decisions_by_id
    ]
    links = defaultdict(list)
    for older_record, newer_record in replacements:
        links[older_record].append(f"Superseded by: {_render_link(newer_record)}")
        links[newer_record].append(f"Replaces: {_render_link(older_record)}")
    yield "README.md", _render_index(decisions, replacements, zone)
    for decision in decisions:
        yield f"{decision.key}.md", _render_document(decision, links[decision], zone)


def _render_document(decision: Record, links: list[str], zone: tzinfo) -> str:
    metadata = [
        f"Status: {decision.status}",
        f"Date: {decision.sent_at.astimezone(zone).date()}",
        f"Channel: {_escape_markdown(decision.channel.name)}",
        *([f"Said by: {_escape_markdown(decision.author.name)}"] if decision.author else []),
        *([f"Confirmed by: {_escape_markdown(decision.confirmed_by.name)}"] if decision.confirmed_by else []),
        *links,
    ]
    history = [
        f"{version.at.astimezone(zone).date()}, {version.change} "
        f"by {version.actor.name if version.actor else 'Tuskmate'}"
        + (f": {version.change_reason}" if version.change_reason else "")
        for version in decision.versions
    ]
    quotes = [
        f"{source.message.author_name}, {source.message.sent_at.astimezone(zone).date()}: {source.quote}"
        for source in decision.sources
        if source.quote
    ]
    sections = {
        "Decision": _escape_markdown(decision.text),
        "Reason": _escape_markdown(decision.reason),
        "Options rejected": _render_bullets(map(_escape_markdown, decision.rejected)),
        "Sources": _render_bullets(map(_escape_markdown, quotes)),
        "History": _render_bullets(map(_escape_markdown, history)),
    }
    body = [f"## {title}\n\n{text}" for title, text in sections.items() if text]
    return (
        "\n\n".join(
            [
                f"# {decision.key}: {_escape_markdown(truncate_text(decision.text, 80))}",
                _render_bullets(metadata),
                *body,
            ]
        )
        + "\n"
    )


def _render_index(
    decisions: Sequence[Record], replacements: Sequence[tuple[Record, Record]], zone: tzinfo
) -> str:
    rows = [
        f"| {_render_link(decision)} | {decision.status} | {decision.sent_at.astimezone(zone).date()} "
        f"| {_escape_markdown(truncate_text(decision.text, 120))} |"
        for decision in decisions
    ]
    table = "\n".join(["| Key | Status | Date | Decision |", "|---|---|---|---|", *rows])
    edges = [
        f"  {_render_graph_node(older_record)} -->|replaced by| {_render_graph_node(newer_record)}"
        for older_record, newer_record in replacements
    ]
    graph = "\n".join(["```mermaid", "graph LR", *edges, "```"])
    return f"# Decisions\n\n{table}\n\n## What replaced what\n\n{graph}\n"


def _render_graph_node(decision: Record) -> str:
    label = _MERMAID_MARKUP.sub(lambda match: f"#{ord(match[0])};", truncate_text(decision.text, 40))
    return f'{decision.key.replace("-", "")}["{decision.key} {label}"]'


def _render_link(decision: Record) -> str:
    return f"[{decision.key}]({decision.key}.md)"


def _render_bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
