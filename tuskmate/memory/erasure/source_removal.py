"""Removes the text of an erased or edited message from the records and texts that were derived from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, delete, false, or_, select, update

from tuskmate.core.clock import get_utc_now
from tuskmate.memory import access, dependencies
from tuskmate.memory.records import entities, ledger
from tuskmate.memory.search import index_terms, unindex_terms
from tuskmate.storage.models.entities import EntityKind, EntityName
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import Dependency
from tuskmate.storage.models.records import Kind, Record, RecordSource, RecordVersion, Status, Versioned
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text
from tuskmate.text.tokenization import extract_terms

NO_RECORD = false()
NGRAM_LENGTH = 4  # characters
COPY_THRESHOLD = 0.66  # the fraction of shared n-grams that distinguishes a copy from a paraphrase
MIN_DISTINCTIVE_QUOTE_LENGTH = 12  # characters; a shorter quote also occurs in paraphrases


def remove_sources(
    session: Session, old_texts: Mapping[int, str], *conditions: ColumnElement[bool], new_text: str = ""
) -> None:
    """Remove `old_texts`, keyed by message id, from the records that meet `conditions`.

    After an edit, `new_text` is the message's new text.
    """
    cites_message = or_(
        Record.id.in_(select(RecordSource.record_id).where(RecordSource.message_id.in_(old_texts))),
        Record.id.in_(select(RecordVersion.record_id).where(RecordVersion.message_id.in_(old_texts))),
    )
    statement = select(Record).where(cites_message, Record.status != Status.DELETED, *conditions)
    for record in session.scalars(statement.with_for_update()).all():
        if record.kind == Kind.SUMMARY:
            erase_record(session, record, _build_system_context())
        else:
            _apply_removal(session, _SourceRemoval.from_record(record, old_texts, new_text))
    has_deleted_record = RecordSource.record.has(and_(Record.status == Status.DELETED, *conditions))
    session.execute(delete(RecordSource).where(RecordSource.message_id.in_(old_texts), has_deleted_record))


def replace_message_text(session: Session, message: Message, text: str) -> None:
    """Set the text of `message`, and discard the index terms, embedding and derived texts of the old text."""
    message.text, message.embedded_with = text, None
    unindex_terms(session, [message])
    index_terms(session, [message])
    dependencies.invalidate_derived_texts(
        session, Dependency.message_id == message.id, message_ids=[message.id]
    )


def erase_record(session: Session, record: Record, context: ledger.ChangeContext) -> None:
    """Erase the text of every version of `record`, keeping the actor and time of the deletion."""
    empty_fields = {"text": "", "reason": "", "subject": "", "rejected": []}
    undeleted_statuses = set(Status) - {Status.DELETED}
    ledger.change_record(
        session,
        record,
        context,
        "deleted",
        allowed_statuses=undeleted_statuses,
        effective_at=None,
        status=Status.DELETED,
        **empty_fields,
    )
    session.execute(select(Record.id).filter_by(id=record.id).with_for_update())
    session.execute(
        update(RecordVersion)
        .filter_by(record_id=record.id)
        .values(text="", reason="", subject="", change_reason="")
    )
    session.execute(update(RecordSource).filter_by(record_id=record.id).values(quote=""))
    dependencies.invalidate_derived_texts(session, Dependency.record_id == record.id)


def is_copied_from(excerpt: str, text: str) -> bool:
    """Return True if `excerpt` occurs in `text`, allowing for a few changed characters."""
    excerpt, text = _strip_separators(excerpt), _strip_separators(text)
    if len(excerpt) < NGRAM_LENGTH:
        return bool(excerpt) and excerpt in text
    ngrams = _extract_ngrams(excerpt)
    return len(ngrams & _extract_ngrams(text)) >= COPY_THRESHOLD * len(ngrams)


@dataclass(frozen=True)
class _SourceRemoval:
    """The sources that `record` loses and keeps, when the messages in `old_texts` are erased or edited."""

    record: Record
    old_texts: Mapping[int, str]
    new_text: str
    lost_sources: Sequence[RecordSource]
    kept_sources: Sequence[RecordSource]
    is_origin_lost: bool

    @classmethod
    def from_record(cls, record: Record, old_texts: Mapping[int, str], new_text: str) -> _SourceRemoval:
        """A confirmed record keeps a quote that `new_text` contains. A proposal is extracted again."""
        retained_text = new_text if record.confirmed_by_id else ""
        lost_sources = [
            source
            for source in record.sources
            if source.message_id in old_texts and not _contains_text(retained_text, source.quote)
        ]
        kept_sources = [source for source in record.sources if source not in lost_sources]
        is_origin_lost = bool(lost_sources) and lost_sources[0] is record.sources[0]
        return cls(record, old_texts, new_text, lost_sources, kept_sources, is_origin_lost)

    def should_erase(self, value: str) -> bool:
        """Return True if `value`, a text field of the record, must be erased with the messages."""
        if not value or (self.record.confirmed_by_id and _contains_text(self.new_text, value)):
            return False
        manual_edits = [
            version
            for version in self.record.versions
            if version.change == "edited" and version.text == value
        ]
        if manual_edits and manual_edits[0].message_id in self.old_texts:
            return not _contains_text(self.new_text, value)
        erased_text = "\n".join(
            self.old_texts[source.message_id] or source.quote for source in self.lost_sources
        )
        quotes = [
            source.quote for source in self.lost_sources if len(source.quote) >= MIN_DISTINCTIVE_QUOTE_LENGTH
        ]
        is_verbatim = _contains_text(erased_text, value) or any(
            _contains_text(value, quote) for quote in quotes
        )
        if manual_edits:
            return is_verbatim and not self._has_other_support(value, erased_text)
        if self.record.confirmed_by_id is None:
            return self.is_origin_lost or (
                bool(self.lost_sources) and not self._has_other_support(value, erased_text)
            )
        return (is_verbatim or is_copied_from(value, erased_text)) and not self._has_other_support(
            value, erased_text
        )

    def _has_other_support(self, value: str, erased_text: str) -> bool:
        """Return True if kept sources in the record's channel have every term common to the two texts."""
        local_sources = [
            source for source in self.kept_sources if source.message.channel_id == self.record.channel_id
        ]
        remaining_text = "\n".join(source.message.text or source.quote for source in local_sources)
        shared_terms = set(extract_terms(value)) & set(extract_terms(erased_text))
        return bool(local_sources) and shared_terms <= set(extract_terms(remaining_text))


def _apply_removal(session: Session, removal: _SourceRemoval) -> None:
    record = removal.record
    values = set(record.rejected)
    values |= {
        value for version in record.versions for value in (version.text, version.reason, version.subject)
    }
    erased_values = set(filter(removal.should_erase, values))
    erased_edits = [
        version for version in record.versions if version.change == "edited" and version.text in erased_values
    ]
    erased_values |= {version.subject for version in erased_edits if version.subject}
    for version in record.versions:
        if version.message_id in removal.old_texts and not _contains_text(
            removal.new_text, version.change_reason
        ):
            version.change_reason = ""
    for source in removal.lost_sources:
        source.quote = ""
        # An edited message stays a source of a retired record, so that it is not extracted as new.
        if not (
            removal.new_text
            and record.status in (Status.SUPERSEDED, Status.ARCHIVED)
            and record.confirmed_by_id
        ):
            record.sources.remove(source)
    if record.confirmed_by_id or not (removal.is_origin_lost or record.text in erased_values):
        _erase_values(session, record, erased_values, replacement="")
    elif fallback_source := _find_fallback_source(session, removal):
        message = fallback_source.message
        record.author_id, record.sent_at = message.author_id, message.sent_at
        record.channel_id = message.channel_id  # text belongs to the channel that it was sent in
        _erase_values(session, record, erased_values, replacement=fallback_source.quote)
    else:
        for source in removal.kept_sources:
            source.message.stage = Stage.NEW  # so that it is extracted again
        record.sources.clear()
        erase_record(session, record, _build_system_context())


def _find_fallback_source(session: Session, removal: _SourceRemoval) -> RecordSource | None:
    """Return a kept source whose channel is visible to the audience of the record's channel, if any."""
    record_channel = removal.record.channel
    candidates = [
        source
        for source in removal.kept_sources
        if source.quote and access.covers_audience(session, source.message.channel, record_channel)
    ]
    return min(candidates, key=lambda source: source.message.channel is not record_channel, default=None)


def _erase_values(session: Session, record: Record, erased_values: set[str], *, replacement: str) -> None:
    """Erase `erased_values` from `record` and all its versions, so that an undo cannot restore them."""
    if record.text in erased_values:
        ledger.change_record(
            session,
            record,
            _build_system_context(),
            "erased",
            allowed_statuses=[record.status],
            text=replacement,
            unsupported=not replacement,
        )
    states: list[Versioned] = [record, *record.versions]
    for state in states:
        state.text = replacement if state.text in erased_values else state.text
        state.reason = "" if state.reason in erased_values else state.reason
        if state.subject in erased_values and not _contains_text(state.text, state.subject):
            state.subject = ""
    record.rejected = [
        option
        for option in record.rejected
        if option not in erased_values or _contains_text(record.text, option)
    ]
    record.embedded_with = None
    unindex_terms(session, [record])
    index_terms(session, [record])
    if not erased_values:
        dependencies.invalidate_derived_texts(
            session,
            and_(Dependency.record_id == record.id, Dependency.derived_table != EntityName.__tablename__),
        )
        return
    dependencies.invalidate_derived_texts(session, Dependency.record_id == record.id)
    subject = entities.Entity(EntityKind.COMPONENT, [record.subject])
    entities.link_entities(session, record, [subject, *entities.extract_entities(record.text)])


def _build_system_context() -> ledger.ChangeContext:
    return ledger.ChangeContext(actor=None, at=get_utc_now())


def _contains_text(text: str, substring: str) -> bool:
    return bool(substring) and normalize_text(substring) in normalize_text(text)


def _strip_separators(text: str) -> str:
    return re.sub(r"\s|[.,。，]", "", normalize_text(text))


def _extract_ngrams(text: str) -> set[str]:
    return {text[start : start + NGRAM_LENGTH] for start in range(len(text) - NGRAM_LENGTH + 1)}
