"""Extracts canonical terms from a report, using the bundled synonyms and the team's synonyms file."""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints, TypeAdapter, ValidationError

from tuskmate.core.errors import OperatorError
from tuskmate.core.settings import Settings
from tuskmate.text.normalization import normalize_text
from tuskmate.text.phrase_matcher import PhraseMatcher
from tuskmate.text.tokenization import extract_terms

MAX_CHARACTERS = 1000  # the rest of a longer report is usually a log
Section = Literal["environments", "platforms", "products", "parts", "general", "symptoms", "filler"]
Spelling = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Entries = dict[Section, dict[Spelling, list[Spelling | int]]]
Terms = frozenset[str]
Synonyms = dict[str, set[tuple[Section, str]]]  # spelling -> (section, canonical term)

_ENTRIES: TypeAdapter[Entries] = TypeAdapter(Entries)
_GENERIC_SYMPTOMS = frozenset({"failing"})
_MENTION = re.compile(r"(?<![a-z0-9])@[a-z0-9._-]+")


@dataclass(frozen=True)
class ProblemFeatures:
    environments: Terms
    platforms: Terms
    products: Terms
    components: Terms
    is_generic: bool  # `components` has only generic terms, such as "the site"
    symptoms: Terms
    other_terms: Terms  # the terms that are not in the dictionary

    def has_different_environment(self, other: ProblemFeatures) -> bool:
        """Return True if `other` names a different environment, platform or product."""
        return (
            _are_disjoint(self.environments, other.environments)
            or _are_disjoint(self.platforms, other.platforms)
            or _are_disjoint(self.products, other.products)
        )

    def has_different_component(self, other: ProblemFeatures) -> bool:
        """Return True if `other` names different components. A generic component matches any other."""
        return _are_disjoint(self.components, other.components) and not (self.is_generic or other.is_generic)

    @property
    def specific_symptoms(self) -> Terms:
        return self.symptoms - _GENERIC_SYMPTOMS


def _are_disjoint(terms: Terms, other_terms: Terms) -> bool:
    """Return True if `terms` and `other_terms` are both non-empty and have no common element."""
    return bool(terms and other_terms and terms.isdisjoint(other_terms))


class Dictionary:
    def __init__(self, synonyms: Synonyms) -> None:
        self._synonyms = synonyms
        self._phrase_matcher = PhraseMatcher(synonyms)

    def extract_features(self, text: str) -> ProblemFeatures:
        normalized_text = _MENTION.sub(" ", normalize_text(text[:MAX_CHARACTERS]))
        terms: dict[Section, set[str]] = defaultdict(set)
        for spelling in self._phrase_matcher.find_phrases(normalized_text):
            for section, name in self._synonyms[spelling]:
                terms[section].add(name)
        return ProblemFeatures(
            environments=frozenset(terms["environments"]),
            platforms=frozenset(terms["platforms"]),
            products=frozenset(terms["products"]),
            is_generic=not terms["parts"],
            components=frozenset(terms["parts"] or terms["general"]),
            symptoms=frozenset(terms["symptoms"] - _GENERIC_SYMPTOMS or terms["symptoms"]),
            other_terms=frozenset(extract_terms(self._phrase_matcher.remove_phrases(normalized_text))),
        )


def extract_features(settings: Settings, text: str) -> ProblemFeatures:
    return load_dictionary(settings.synonyms_file).extract_features(text)


@cache
def load_dictionary(synonyms_path: Path | None) -> Dictionary:
    """Raise `OperatorError` if `synonyms_path` is unreadable or invalid."""
    bundled_toml = (files(__package__) / "dictionary.toml").read_text(encoding="utf-8")
    synonyms = _build_synonyms(_ENTRIES.validate_python(tomllib.loads(bundled_toml)), base={})
    if synonyms_path:
        synonyms |= _build_synonyms(_read_entries(synonyms_path), base=synonyms)
    return Dictionary(synonyms)


def _build_synonyms(entries: Entries, *, base: Synonyms) -> Synonyms:
    """Map each spelling to its canonical terms. An entry named by a spelling in `base` extends that term."""
    synonyms: Synonyms = defaultdict(set)
    for section, names in entries.items():
        for name, spellings in names.items():
            normalized_name = normalize_text(name)
            base_terms = {term for term in base.get(normalized_name, ()) if term[0] == section}
            for spelling in (name, *spellings):
                synonyms[normalize_text(str(spelling))] |= base_terms or {(section, normalized_name)}
    return dict(synonyms)


def _read_entries(path: Path) -> Entries:
    try:
        return _ENTRIES.validate_python(tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        detail = error.errors()[0]
        cause = f"{'.'.join(map(str, detail['loc'][:2]))}: {detail['msg']}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8"
    except (OSError, tomllib.TOMLDecodeError) as error:
        cause = str(error)
    raise OperatorError(
        f"TUSKMATE_SYNONYMS_FILE {path} cannot be used: {cause}. It is TOML, with lines such as "
        'billing = ["ledger-svc", "账务"] under [parts], [symptoms] or [environments].'
    )
