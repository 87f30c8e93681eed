"""Measure the share of secrets that redaction masks, and the share of harmless texts that it changes.

    python -m benchmarks.redaction [CASES.jsonl]

A line is {"template", "secret"}. `secret` replaces "{}" in `template`; if null, the text must not change.
The default is the development set, data/redaction.jsonl (model-written and model-labelled).
"""

import time
from pathlib import Path

import click

from benchmarks.installation import read_rows
from tuskmate.text.redaction import redact_text

DEVELOPMENT_SET = Path(__file__).parent / "data" / "redaction.jsonl"
LEAK_LENGTH = 4
ADVERSARIAL_UNITS = (
    *(
        "a",
        "aB3",
        "password ",
        "password=",
        "password is a1 ",
        "密码",
        "密码是abc1",
        "token:'",
        "key-",
        "http://a?token=",
        "pwd=a1&",
    ),
    *("://a:", "a@", "sk-", "eyJa1B2c3D4e5.", "ghp_a1B2c3D4e5F6g7H8 ", "mysql -p ", "password,a\n", "1 "),
    *("-----BEGIN RSA PRIVATE KEY-----\n", "a1B2c3D4e5F6g7H8i9J0k PRIVATE KEY"),
)


def is_masked(template: str, secret: str) -> bool:
    """Return True if no `LEAK_LENGTH` consecutive characters of `secret` remain, other than in `template`."""
    redacted_text = redact_text(template.replace("{}", secret))
    fragments = {
        secret[index : index + LEAK_LENGTH] for index in range(max(1, len(secret) - LEAK_LENGTH + 1))
    }
    return not any(
        part in redacted_text.replace("[secret]", "\0") and part not in template for part in fragments
    )


def measure_seconds(unit: str, length: int) -> float:
    text = unit * (length // len(unit))
    start_time = time.process_time()
    redact_text(text, contacts=True)
    return time.process_time() - start_time


@click.command(help=__doc__)
@click.argument("cases_path", type=click.Path(exists=True, path_type=Path), default=DEVELOPMENT_SET)
@click.option("--show-failures", is_flag=True, help="Print the output for each failed row.")
@click.option("--adversarial", is_flag=True, help="Also time repetitive inputs of two lengths.")
def main(cases_path: Path, show_failures: bool, adversarial: bool) -> None:
    rows = read_rows(cases_path)
    secret_rows = [row for row in rows if row["secret"]]
    harmless_texts = [row["template"] for row in rows if not row["secret"]]
    missed_rows = [row for row in secret_rows if not is_masked(row["template"], row["secret"])]
    damaged_texts = [text for text in harmless_texts if redact_text(text) != text]
    click.echo(f"Secrets masked: {len(secret_rows) - len(missed_rows)} of {len(secret_rows)}")
    click.echo(f"Harmless texts changed: {len(damaged_texts)} of {len(harmless_texts)}")
    if show_failures:
        for text in [row["template"].replace("{}", row["secret"]) for row in missed_rows] + damaged_texts:
            click.echo(repr(redact_text(text)))
    for unit in ADVERSARIAL_UNITS if adversarial else ():
        short_seconds, long_seconds = (measure_seconds(unit, length) for length in (50_000, 500_000))
        click.echo(f"{unit!r}: {short_seconds:.2f} s for 50,000 characters, {long_seconds:.2f} s for 500,000")


if __name__ == "__main__":
    main()
