"""Every setting, read from the environment or `.env`."""

import os
import re
import unicodedata
from collections.abc import Mapping
from datetime import tzinfo
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from dotenv import dotenv_values
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from tzlocal import get_localzone

from tuskmate.core.clock import find_timezone
from tuskmate.core.errors import OperatorError
from tuskmate.core.locales import Language

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Trained to rank web passages. The adapter from `benchmarks.fit_reader` adapts it to chat.
DEFAULT_RERANKER_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"

_ENV_PREFIX = "TUSKMATE_"
_ENV_FILE, _ENV_FILE_ENCODING = ".env", "utf-8-sig"
# The NAME=value entries that Kubernetes and Docker links inject for a service named tuskmate or tuskmate-*.
_SERVICE_LINK_ENTRY = re.compile(
    r"""[^=]+_(
        (SERVICE_HOST | SERVICE_PORT(_\w+)? | PORT_\d+_(TCP|UDP|SCTP)(_\w+)? | ENV_[^=]+)=
        | PORT=(tcp|udp|sctp)://
        | NAME=/
    )""",
    re.VERBOSE,
)


def _build_url_validator(*schemes: str) -> AfterValidator:
    def validate_url(url: str) -> str:
        scheme, _, remainder = url.partition("://")
        if scheme.lower() not in schemes or not remainder:
            raise ValueError(f"should start with {' or '.join(f'{name}://' for name in schemes)}")
        return f"{scheme.lower()}://{remainder}"

    return AfterValidator(validate_url)


def _require_tls_verification(url: str) -> str:
    """Add certificate and host name verification to a rediss:// `url`, unless its query sets them.

    Kombu verifies nothing by default. Both it and redis-py read these query parameters.
    """
    if not url.startswith("rediss://"):
        return url
    try:
        parts = urlsplit(url)
    except ValueError:  # its message may quote the password
        raise ValueError("should be a valid URL") from None
    options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} | dict(parse_qsl(parts.query))
    # Celery documents CERT_REQUIRED, which redis-py rejects.
    options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
        raise ValueError("should set ssl_cert_reqs to required, optional or none")
    return parts._replace(query=urlencode(options)).geturl()


def _validate_timezone(name: str) -> str:
    if find_timezone(name) is None:
        raise ValueError("should be a time zone such as Asia/Shanghai")
    return name


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _parse_host_urls(hosts: str | list[str]) -> list[str]:
    names = hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts
    return [name if "://" in name else f"https://{name}" for name in names]


def _declare_unprefixed_field(name: str, default: Any = None, **constraints: Any) -> Any:
    """Declare a setting whose environment variable `name` has no TUSKMATE_ prefix."""
    return Field(default, validation_alias=name, **constraints)


NormalizedName = Annotated[str, AfterValidator(_normalize_name)]
WebUrl = Annotated[str, _build_url_validator("http", "https")]
DatabaseUrl = Annotated[str, _build_url_validator("postgresql", "postgres", "postgresql+psycopg")]
RedisUrl = Annotated[str, _build_url_validator("redis", "rediss"), AfterValidator(_require_tls_verification)]
SlashName = Annotated[
    str, Field(pattern=r"^/?[\w-]{1,31}$"), AfterValidator(lambda name: name.lstrip("/").lower())
]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_ENV_PREFIX,
        env_file=_ENV_FILE,
        env_file_encoding=_ENV_FILE_ENCODING,
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
    )

    home: Annotated[Path, AfterValidator(Path.expanduser)] = Path("~/.tuskmate")
    database_url: DatabaseUrl | None = _declare_unprefixed_field("DATABASE_URL", repr=False)
    redis_url: RedisUrl | None = _declare_unprefixed_field("REDIS_URL", repr=False)
    chroma_url: WebUrl | None = _declare_unprefixed_field("CHROMA_URL")
    host: str = _declare_unprefixed_field("HOST", "127.0.0.1")
    port: int = _declare_unprefixed_field("PORT", 3000, ge=0, le=65535)

    model: str | None = None
    background_model: str | None = None
    openai_base_url: WebUrl | None = _declare_unprefixed_field("OPENAI_BASE_URL")
    openai_api_key: str | None = _declare_unprefixed_field("OPENAI_API_KEY", repr=False)
    model_timeout: float = Field(60, gt=0)
    context_tokens: int = Field(2000, ge=500)
    daily_tokens: PositiveInt = 1_000_000
    monthly_tokens: PositiveInt = 15_000_000

    embedding_model: str = DEFAULT_EMBEDDING_MODEL
    embedding_url: WebUrl | None = None
    embedding_api_key: str | None = Field(None, repr=False)
    reader_model: str = DEFAULT_RERANKER_MODEL

    slack_bot_token: str | None = _declare_unprefixed_field("SLACK_BOT_TOKEN", repr=False)
    slack_app_token: str | None = _declare_unprefixed_field("SLACK_APP_TOKEN", repr=False)
    slack_signing_secret: str | None = _declare_unprefixed_field("SLACK_SIGNING_SECRET", repr=False)
    slack_api_url: WebUrl = _declare_unprefixed_field("SLACK_API_URL", "https://slack.com/api/")
    save_command: SlashName = "save"
    summarize_command: SlashName = "summarize"

    feishu_app_id: str | None = _declare_unprefixed_field("FEISHU_APP_ID")
    feishu_app_secret: str | None = _declare_unprefixed_field("FEISHU_APP_SECRET", repr=False)
    feishu_domain: WebUrl = _declare_unprefixed_field("FEISHU_DOMAIN", "https://open.feishu.cn")
    feishu_encrypt_key: str | None = _declare_unprefixed_field("FEISHU_ENCRYPT_KEY", repr=False)
    feishu_verification_token: str | None = _declare_unprefixed_field("FEISHU_VERIFICATION_TOKEN", repr=False)

    github_hosts: Annotated[list[WebUrl], NoDecode, BeforeValidator(_parse_host_urls)] = []
    github_tokens: dict[NormalizedName, str] = Field({}, repr=False)
    github_private_repos: dict[NormalizedName, list[NormalizedName]] = {}

    language: Annotated[Language, BeforeValidator(_normalize_name)] = "en"
    timezone: Annotated[str, AfterValidator(_validate_timezone)] | None = None
    backfill_days: int = Field(90, ge=0)
    proposals_per_day: int = Field(3, ge=0)
    suggestions: bool = True
    mask_contacts: bool = False
    rate_limit: PositiveInt = 200
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_normalize_name)] = (
        "info"
    )

    escalate_after: PositiveInt = 4
    escalate_how_to_after: PositiveInt = 5
    escalate_urgent_after: PositiveInt = 2
    incident_people: PositiveInt = 3
    top_priority_people: PositiveInt = 5
    incident_minutes: PositiveInt = 10
    problem_idle_hours: PositiveInt = 72
    synonyms_file: Path | None = None

    @model_validator(mode="after")
    def _validate_platform_credentials(self) -> Self:
        if self.slack_app_token and not self.slack_bot_token:
            raise ValueError("SLACK_APP_TOKEN is set, so SLACK_BOT_TOKEN is needed too")
        if bool(self.feishu_app_id) != bool(self.feishu_app_secret):
            raise ValueError("FEISHU_APP_ID and FEISHU_APP_SECRET go together: set both")
        if self.feishu_encrypt_key and not self.feishu_verification_token:
            raise ValueError("FEISHU_ENCRYPT_KEY is set, so FEISHU_VERIFICATION_TOKEN is needed too")
        return self

    @property
    def zone(self) -> tzinfo:
        """The default time zone, for users and channels whose zone is unknown."""
        return find_timezone(self.timezone) or get_localzone()

    @classmethod
    def get_variable_name(cls, field: str) -> str:
        """Return the name of the environment variable that sets `field`."""
        field_info = cls.model_fields.get(field)
        return (
            field if field_info is None else str(field_info.validation_alias or f"TUSKMATE_{field}".upper())
        )


def load_settings(**overrides: Any) -> Settings:
    try:
        _reject_unknown_variables()
        return Settings(**overrides)
    except ValidationError as validation_error:
        raise OperatorError(
            "; ".join(
                _format_validation_error(error["loc"], error["msg"]) for error in validation_error.errors()
            )
        ) from None
    except UnicodeDecodeError:
        raise OperatorError(".env is not UTF-8: save it with that encoding") from None
    except ValueError as parse_error:
        raise OperatorError(f"A setting that takes JSON could not be read: {parse_error}") from None


def _reject_unknown_variables() -> None:
    """Raise if a non-empty TUSKMATE_ variable is not a setting. Values are omitted: they may be secrets."""
    known_names = {
        name.removeprefix(_ENV_PREFIX): name
        for name in map(Settings.get_variable_name, Settings.model_fields)
    }
    sources: dict[str, Mapping[str, str | None]] = {
        "the environment": os.environ,
        _ENV_FILE: dotenv_values(_ENV_FILE, encoding=_ENV_FILE_ENCODING),
    }
    errors = []
    for source, variables in sources.items():
        for name, value in variables.items():
            upper_name = name.upper()  # settings are case-insensitive
            is_unknown = upper_name.startswith(_ENV_PREFIX) and upper_name not in known_names.values()
            if is_unknown and value and not _SERVICE_LINK_ENTRY.match(f"{name}={value}"):
                (closest_name,) = get_close_matches(
                    upper_name.removeprefix(_ENV_PREFIX), known_names, n=1, cutoff=0
                )
                errors.append(
                    f"Unknown variable {name} in {source}: the closest setting is {known_names[closest_name]}"
                )
    if errors:
        raise OperatorError("; ".join(errors))


def _format_validation_error(location: tuple[int | str, ...], message: str) -> str:
    message = message.removeprefix("Value error, ").removeprefix("Input ")
    return f"{Settings.get_variable_name(str(location[0]))} {message}" if location else message
