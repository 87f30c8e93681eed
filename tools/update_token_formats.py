# /// script
# requires-python = ">=3.14"
# dependencies = ["kingfisher-secret-scanner"]
# ///
"""Regenerate token_formats.json from the Betterleaks rules in the latest Kingfisher release.

    uv run --upgrade --script tools/update_token_formats.py

Patterns are copied unmodified. Kingfisher is not a runtime dependency because it takes seconds to load.
"""

import json
from pathlib import Path

import kingfisher_sdk

OUTPUT_PATH = Path(__file__).parents[1] / "tuskmate/text/redaction/token_formats.json"
# A pattern with one of these fragments matches a keyword and then a value, which `context.py` handles.
CONTEXT_FRAGMENTS = ("(?:=|>|", r"(?:.|[\n\r])", r"\s*", "(?P<password>")


def export_patterns() -> None:
    rules = kingfisher_sdk.Rules()
    patterns = {
        rule["id"].removeprefix("betterleaks."): rule["pattern"]
        for rule in (rules.detail(metadata["id"]) for metadata in rules.metadata())
        if rule["id"].startswith("betterleaks.") and rule["visible"] and not rule["path"]
        if not any(fragment in rule["pattern"] for fragment in CONTEXT_FRAGMENTS)
    }
    catalog = {"source": f"kingfisher-secret-scanner {kingfisher_sdk.__version__}", "patterns": patterns}
    OUTPUT_PATH.write_text(json.dumps(catalog, indent=1, sort_keys=True) + "\n", encoding="utf-8")


if __name__ == "__main__":
    export_patterns()
