"""Redaction masks secrets and preserves all other text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.installation import read_rows
from benchmarks.redaction import DEVELOPMENT_SET
from tuskmate.text.redaction import redact_file_name, redact_text

# Built from parts, so that secret scanners do not flag this file.
BODY = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
KEY_LINE = (BODY * 2)[:64]
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "xoxb-12-", "xapp-1-", "ghp_", "glpat-", "hf_"]
TOKENS = [
    *(prefix + BODY for prefix in [*PREFIXES, "github_pat_", "AIza", "LTAI", "t-g104", "u-"]),
    "AKIA" + BODY[:16].upper(),
    f"dckr_pat_{BODY[:27]}",
    f"PMAK-{'0a1b2c3d' * 3}-{'9f8e7d6c' * 4}5b",
    f"shpat_{BODY[:20]}",  # truncated
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"https://hooks.slack.com/services/T01/B02/{BODY}",
    "https://open.feishu.cn/open-apis/bot/v2/hook/0a1b2c3d-1111-2222-3333-444455556666",
]
IN_CONTEXT = [
    ("<https://files.slack.com/a.png?t={}|a.png>", f"xoxe-12-{BODY}"),
    ("postgres://app:{}@db:5432/app", "p@ss:w0rd"),
    ("redis://:{}@cache", "swordfish"),
    ("curl -H 'Authorization: Bearer {}'", BODY),
    ("Authorization: Basic {}", "dXNlcjpwYXNz"),
    ("try password={} there", "swordfish"),
    ("DB_PASSWORD={}", "hunter2"),
    ("password: {}", "swordfish"),
    ("password={}", "$uper$ecret1"),
    ("password = '{}'", "blue_moon_rising"),
    ("*Password:* {}", "Tr0ub4dor&3"),
    ("the password is {}, keep it safe", "hunter2!"),
    ("mysql --password {} app", "hunter22"),
    ('password = "{}"', "correct horse battery"),
    ('{{"api_key": "{}", "n": 1}}', BODY),
    ("/login?token=none&password={}&next=home", "abc123"),
    ("aws_secret_access_key = {}", f"{BODY}/K7+"),
    ("FEISHU_APP_SECRET={}", BODY),
    ("数据库密码：{}，别外传", "Abc@12345"),
    ("密码是{}请保存", "123456"),
    ("password: {}", 'Xk2"9<!|aab'),
    ('{{\\"password\\":\\"{}\\"}}', "Xk29aabQ"),
    ("İİ the guest password is {}", "purpleteapot"),
    ("https://{}@errors.example.com/7", "4be1c07d93fa65e28b10d4c7"),
    ("密码{}", "ａｂｃ１２３"),
    ("测试环境的token是{}哈", BODY),
    ('"private_key": "{}\\n"', f"{BEGIN}\\n{KEY_LINE}\\n{END}"),
]
HARMLESS = [
    "fixed in 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "request 123e4567-e89b-12d3-a456-426614174000",
    "token = get_token()",
    "password = os.environ['DB_PASSWORD']",
    "connect(password=password, token=self.token)",
    "login(password=given)",
    "password: str",
    "show_password=false",
    "connect(\n    password,\n    retries2,\n    **options,\n)",
    "return token\n\n@cached_method(\n",
    "amqp://user:pass@host/queue",
    "token = tokens[i+1]",
    "git checkout feature/password-reset-2031",
    f"https://docs.example.com/two-key-ideas?resourcekey={BODY}",
    'f"{show(hide_password=False)}\\n"',
    "password: SecretStr",
    "password: required",
    "PASSWORD=${DB_PASSWORD} API_KEY=<your key> TOKEN=$TOKEN2",
    "postgres://app:${PASSWORD}@db",
    "if password == other1234:",
    "max_tokens=100000000",
    "The password is wrong, and the token is expired.",
    "Forgot password: click the link",
    "the bearer authentication scheme",
    "tests pass: 1234",
    "密码：请找运维要，密码是必填项",
    "密码是bcrypt加密的",
    "task-management-for-the-2027-roadmap, sk-learn-is-a-library-we-like",
    "http://localhost:8000/users/@lin",
    f"The file starts with {BEGIN} and ends with {END}",
    "write to lin@example.com or 13812345678",
]


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("template", ["use {} today", "用这个{}就行", "+{}", "-KEY='{}'"])
def test_token_format_is_masked_in_any_context(template, token):
    assert redact_text(template.format(token)) == template.format("[secret]")


@pytest.mark.parametrize(("template", "secret"), IN_CONTEXT)
def test_value_near_keyword_is_masked(template, secret):
    assert redact_text(template.format(secret)) == template.format("[secret]")


@pytest.mark.parametrize("text", HARMLESS)
def test_code_and_prose_are_unchanged(text):
    assert redact_text(text) == text


@pytest.mark.parametrize("marker", ["", "+", "-", " "])
@pytest.mark.parametrize(
    "lines", [[BEGIN, KEY_LINE, "aB3=", END], [BEGIN, KEY_LINE, KEY_LINE], [KEY_LINE, "aB3=", END]]
)
def test_masked_private_key_preserves_line_count_and_diff_markers(marker, lines):
    key = "".join(f"{marker}{line}\r\n" for line in lines)
    assert redact_text(f"see:\n{key}thanks") == "see:\n" + f"{marker}[secret]\r\n" * len(lines) + "thanks"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("邮箱lin.w+x@example.com.cn，电话13812345678。", "邮箱[email]，电话[phone]。"),
        ("call +44 20 7946 0958 or (415) 555-0132", "call [phone] or [phone]"),
        ("+lin@example.com\n-13812345678", "+[email]\n-[phone]"),
        ("1736668800.000200 on 2027-01-12, 10.0.0.1, git@github.com:a/b, @lin", None),
    ],
)
def test_contacts_are_masked_when_enabled(text, expected):
    assert redact_text(text, contacts=True) == (expected or text)


FRAGMENTS = [
    *TOKENS,
    BEGIN,
    END,
    KEY_LINE,
    "password",
    "密码",
    "Bearer ",
    "a://b:",
    "Hx7!aaqp",
    " is ",
    "|",
    "a@b.co",
    "13812345678",
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.sampled_from('\n\n+- =:@"x1')).map("".join), st.booleans())
def test_redaction_is_idempotent_and_preserves_diff_markers(text, contacts):
    diff = "\n".join(f"+{line}" for line in text.split("\n"))
    masked_text = redact_text(diff, contacts=contacts)
    assert redact_text(masked_text, contacts=contacts) == masked_text
    assert [line[0] for line in masked_text.split("\n")] == ["+"] * len(diff.split("\n"))


def test_development_set_is_redacted_exactly():
    rows = read_rows(DEVELOPMENT_SET)
    actual_texts = [redact_text(row["template"].replace("{}", row["secret"] or "{}")) for row in rows]
    assert actual_texts == [
        row["template"].replace("{}", "[secret]" if row["secret"] else "{}") for row in rows
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("db_password_Hx7!aaqp2.patch", "db_password_[secret].patch"),
        ("密码Abc13579.txt", "密码[secret].txt"),
        (f"ghp_{BODY}.txt", "[secret].txt"),
        ("password-policy-2031.pdf", "password-policy-2031.pdf"),
        ("lin@example.com", "[email]"),
    ],
)
def test_file_name_is_redacted_and_keeps_its_extension(name, expected):
    assert redact_file_name(name, contacts=True) == expected
