import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuskmate.text.tokenization import MAX_TERM_LENGTH, extract_terms


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We are deploying the services", ["deploy", "servic"]),
        ("灰度发布", ["灰度", "度发", "发布"]),
        ("又报ERR_CONN_1042错", ["又报", "err_conn_1042", "err", "conn", "1042", "错"]),
        ("ＲＥＤＩＳ　Ｖ１．２", ["redi", "v1.2", "v1", "2"]),
        ("Lin’s build doesn't work", ["lin", "build", "work"]),
        ("see src/auth.py.", ["see", "src/auth.py", "src", "auth", "py"]),
        ("什么 ?! 🙂", []),
    ],
)
def test_terms_are_extracted(text, expected):
    assert extract_terms(text) == expected


@settings(derandomize=True, max_examples=200, database=None)
@given(st.text() | st.text("ab_-.'灰度 ", max_size=300))
def test_any_text_yields_terms_within_index_limits(text):
    assert all(0 < len(term) <= MAX_TERM_LENGTH and "\0" not in term for term in extract_terms(text))
    assert extract_terms(f"{text} {text}") == 2 * extract_terms(text)


@pytest.mark.parametrize("separator", ["/", ".", "-", "_", "'"])
def test_token_truncated_at_a_separator_yields_no_empty_term(separator):
    assert all(extract_terms(f"abc{separator}" * 100))
