"""Localized strings: "save.done" names the key `done` in en/save.toml and zh/save.toml."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Literal

Language = Literal["en", "zh"]


def translate_string(language: Language, name: str, /, **values: object) -> str:
    namespace, _, key = name.partition(".")
    return _load_strings(language, namespace)[key].format(**values)


@cache
def _load_strings(language: Language, namespace: str) -> dict[str, str]:
    return tomllib.loads((files(__name__) / language / f"{namespace}.toml").read_text(encoding="utf-8"))
