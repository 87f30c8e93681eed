"""The form in which any text may be stored, logged or sent to an LLM."""

from tuskmate.core.settings import Settings
from tuskmate.text.normalization import strip_invalid_characters
from tuskmate.text.redaction import redact_text


def sanitize_text(text: str, settings: Settings) -> str:
    """Return `text` with secrets masked, invalid characters removed and line endings normalized."""
    text = strip_invalid_characters(text).replace("\r\n", "\n").replace("\r", "\n")
    return redact_text(text, contacts=settings.mask_contacts).strip()
