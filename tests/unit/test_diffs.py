"""Diff parsing, on clean input and on the variants that chat clients produce."""

import difflib
import html
import textwrap

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tuskmate.text.diffs import MAX_DIFF_BYTES, DiffError, DiffLine, contains_diff, parse_diff

DIFF = """\
diff --git a/app/pay.py b/app/pay.py
index 83db48f..bf269f4 100644
--- a/app/pay.py
+++ b/app/pay.py
@@ -10,4 +10,5 @@ class Till:
 def pay(amount):
 \n\
-    if amount < 0:
+    if amount <= 0 and a & b:
+        log("拒绝")
     return
diff --git a/notes.md b/notes.md
new file mode 100644
--- /dev/null
+++ b/notes.md
@@ -0,0 +1,2 @@
+# Notes
+- first
"""
VARIANTS = {
    "prose": lambda diff: f"Could you look?\n\n{diff}\n- is it safe?\nThanks",
    "after a command": lambda diff: f"@tuskmate review {diff}thanks",
    "fenced": lambda diff: f"Look:\n```diff\n{diff}```\n- is it safe?",
    "glued fences": lambda diff: f"<@U1> review ```{diff.rstrip()}``` please",
    "a fence to each file": lambda diff: (
        "```" + diff.rstrip().replace("\ndiff ", "```\nand ```diff ") + "```"
    ),
    "escaped": html.escape,
    "saved on Windows": lambda diff: "\ufeff" + diff.replace("\n", "\r\n"),
    "non-breaking spaces": lambda diff: diff.replace(" ", "\xa0"),
    "blank context stripped": lambda diff: diff.replace("\n \n", "\n\n"),
    "context unmarked": lambda diff: diff.replace("\n def", "\ndef"),
    "indented": lambda diff: textwrap.indent(diff, "    "),
    "counts too low": lambda diff: diff.replace("-10,4 +10,5", "-10,1 +10,1").replace("+1,2", "+1"),
    "counts too high": lambda diff: diff.replace("-10,4 +10,5", "-10,40 +10,41"),
    "no git header": lambda diff: "\n".join(
        line for line in diff.split("\n") if not line.startswith(("diff", "index", "new"))
    ),
    "mailed": lambda diff: f"Subject: [PATCH] Pay\n---\n app/pay.py | 3 ++-\n\n{diff}-- \n2.43.0\n",
    "no final newline": lambda diff: diff + "\\ No newline at end of file\n",
}
seeded = settings(derandomize=True, max_examples=300, deadline=None)


def test_clean_diff_is_parsed():
    diff = parse_diff(DIFF)
    summaries = [(file.path, file.status, file.added, file.removed) for file in diff.files]
    assert summaries == [("app/pay.py", "modified", 2, 1), ("notes.md", "added", 2, 0)]
    assert diff.files[0].lines[-2:] == (
        DiffLine("+", '        log("拒绝")', None, 13),
        DiffLine(" ", "    return", 13, 14),
    )
    assert not diff.is_truncated


@pytest.mark.parametrize("variant", VARIANTS)
def test_diff_variant_parses_like_clean_diff(variant):
    text = VARIANTS[variant](DIFF)
    assert contains_diff(text) and parse_diff(text) == parse_diff(DIFF)


@pytest.mark.parametrize("line", ["<b>a &amp; b</b>", "```", 'fence = "```"'])
def test_code_resembling_chat_markup_is_preserved(line):
    [file] = parse_diff(f"```\n--- a/x\n+++ b/x\n@@ -0,0 +1,2 @@\n+{line}\n+end\n```").files
    assert [diff_line.text for diff_line in file.lines] == [line, "end"]


@pytest.mark.parametrize("ending", ["+        log", "--- /dev/null", "@@ -0,0", "+- first"])
@pytest.mark.parametrize("suffix", ["", "```", "(truncated)\nThoughts?\nThanks"])
def test_truncated_diff_is_flagged_and_partially_parsed(ending, suffix):
    text = DIFF[: DIFF.index(ending)].replace("new file mode 100644\n", "")
    diff = parse_diff(f"```\n{text}{suffix}")
    assert diff.is_truncated and diff.files[0].lines[:4] == parse_diff(DIFF).files[0].lines[:4]


def test_files_without_hunks_are_parsed():
    diff = parse_diff(
        "diff --git a/my logo.png b/my logo.png\nBinary files a/my logo.png and b/my logo.png differ\n"
        'diff --git "a/\\346\\226\\207.md" "b/\\346\\226\\207.md"\ndeleted file mode 100644\n'
        "diff --git a/old.py b/new.py\nsimilarity index 100%\nrename from old.py\nrename to new.py\n"
    )
    assert [(file.path, file.status, file.binary) for file in diff.files] == [
        ("my logo.png", "modified", True),
        ("文.md", "removed", False),
        ("new.py", "renamed", False),
    ]
    assert not diff.is_truncated


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Pros:\n+ quick\n- costly\n---\nrun git diff", "no_diff"),
        ("@@ -1 +1 @@\n-a\n+b", "no_file_header"),
        (DIFF + "汉" * (MAX_DIFF_BYTES // 3), "too_large"),
    ],
    ids=range(3),
)
def test_diff_error_names_reason(text, reason):
    with pytest.raises(DiffError) as exc_info:
        parse_diff(text)
    assert exc_info.value.reason == reason
    assert contains_diff(text) == (reason != "no_diff")


SOURCE = st.lists(
    st.sampled_from(["", "a", "  b", "-- c", "++ d", "- ", "x < y", "```", "汉\f", "@@ -1 +1 @@"])
)


@seeded
@given(SOURCE, SOURCE, st.integers(0, 3), st.sampled_from(["prose", "fenced", "escaped", "saved on Windows"]))
def test_line_numbers_match_compared_files(old, new, context, variant):
    assume(old != new)
    lines = list(difflib.unified_diff(old, new, "a/x", "b/x", n=context, lineterm=""))
    diff = parse_diff(VARIANTS[variant]("\n".join(lines * 2) + "\n"))
    assert len(diff.files) == 2 and not diff.is_truncated
    for file in diff.files:
        assert [line.marker + line.text for line in file.lines] == [row for row in lines[2:] if row[0] != "@"]
        for line in file.lines:
            assert line.marker == "+" or old[line.old_number - 1] == line.text
            assert line.marker == "-" or new[line.new_number - 1] == line.text


@seeded
@given(st.lists(st.sampled_from([*DIFF.split("\n"), "```", "+a```", '--- "\\x', "\\", "@@ -0,0 +0,0 @@"])))
def test_arbitrary_lines_parse_or_raise_diff_error(lines):
    try:
        assert parse_diff("\n".join(lines)).files
    except DiffError as error:
        assert error.reason in ("no_diff", "no_file_header")
