"""`tuskmate doctor`."""

from collections.abc import Iterator

import click
from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError

from bot.platform import CheckResult
from cli import dependencies
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import configure_logging
from tuskmate.core.settings import load_settings
from tuskmate.inference.embeddings import Embedder
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.inference.reranker import Reranker
from tuskmate.llm.client import LLMClient, LLMError
from tuskmate.services import Services
from tuskmate.storage.database import SCHEMA_VERSION
from tuskmate.storage.vector_store import VectorStoreUnavailableError
from tuskmate.text.redaction import redact_text

PROBE_PROMPT = "Extract the decision in `message`. `quote` repeats the words that state it, exactly."
PROBE_MESSAGE = "Thanks, all. We will keep sessions in Redis, so that we can force a logout."
LLM_FIXES = {
    "unauthorized": "Check OPENAI_API_KEY.",
    "unreachable": "Check OPENAI_BASE_URL, and that the server is up.",
    "bad_response": "Check OPENAI_BASE_URL: it usually ends in /v1.",
    "rejected": "Check the model's name, and that OPENAI_BASE_URL ends as the provider says (often /v1).",
    "timeout": "Raise TUSKMATE_MODEL_TIMEOUT, or choose a quicker model.",
    "rate_limited": "Check the account's balance and rate limits.",
    "server_error": "The provider is having trouble; try again later.",
    "context_too_small": "Give the model a context of at least 8,000 tokens.",
}


class Extracted(BaseModel):
    decision: str
    quote: str


@click.command("doctor")
def run_doctor() -> None:
    """Check the database, broker, vectors, models and platforms, and name the fix for each failure."""
    settings = load_settings()
    configure_logging("error", redact=redact_text)
    services, failure_count = Services.from_settings(settings), 0
    check_functions = (_check_stores, _check_broker, _check_encoders, _check_llms, _check_platforms)
    for result in (result for run_checks in check_functions for result in run_checks(services)):
        label = click.style("FAIL", fg="red") if result.fix else click.style("ok  ", fg="green")
        click.echo(
            f"{label} {result.subject}: {result.result}" + (f"\n     Fix: {result.fix}" if result.fix else "")
        )
        failure_count += bool(result.fix)
    if failure_count:
        raise OperatorError(f"{failure_count} of the checks failed.")


def _check_stores(services: Services) -> Iterator[CheckResult]:
    settings, database = services.settings, services.database
    try:
        database.run_migrations()
    except DBAPIError as error:
        fix = (
            f"Check that {settings.home} is writable."
            if database.is_embedded
            else "Check DATABASE_URL, and that PostgreSQL is up."
        )
        yield CheckResult("Database", str(error.orig).splitlines()[0], fix)
    except OperatorError as error:
        yield CheckResult("Migrations", str(error), "Install the version that wrote it, or a later one.")
    else:
        server_description = f"PostgreSQL at {database.engine.url.host}"
        yield CheckResult(
            "Database", f"SQLite in {settings.home}" if database.is_embedded else server_description
        )
        yield CheckResult("Migrations", f"up to date ({SCHEMA_VERSION})")
    yield _check_chroma(services)


def _check_chroma(services: Services) -> CheckResult:
    url = services.settings.chroma_url
    try:
        services.vector_store.check_connection()
    except VectorStoreUnavailableError as error:
        local_fix = "Reinstall Tuskmate's dependencies: chromadb cannot start."
        return CheckResult(
            "Chroma", str(error), "Check CHROMA_URL, and that `chroma run` is up." if url else local_fix
        )
    return CheckResult("Chroma", "the server answers" if url else "in memory")


def _check_broker(services: Services) -> Iterator[CheckResult]:
    if not (url := services.settings.redis_url):
        yield CheckResult("Broker", "none needed: jobs run in the process")
        return
    from redis import Redis, RedisError

    try:
        Redis.from_url(url, socket_timeout=3, socket_connect_timeout=3).ping()
    except (RedisError, ValueError) as error:
        yield CheckResult("Broker", str(error), "Check REDIS_URL, and that Redis is up.")
    else:
        yield CheckResult("Broker", "Redis answers")


def _check_encoders(services: Services) -> Iterator[CheckResult]:
    yield _check_encoder(
        "Embeddings", services.embedder, "Check TUSKMATE_EMBEDDING_MODEL and its URL and key."
    )
    if services.reranker:
        yield _check_encoder("Reader", services.reranker, "Check TUSKMATE_READER_MODEL.")


def _check_encoder(subject: str, encoder: Embedder | Reranker, default_fix: str) -> CheckResult:
    try:
        encoder.prepare_model()
    except EncoderUnavailableError as error:
        message, _, fix = str(error).rpartition("\n")
        return CheckResult(subject, message or fix, fix if message else default_fix)
    return CheckResult(subject, encoder.name)


def _check_llms(services: Services) -> Iterator[CheckResult]:
    if services.settings.model and not services.llm:
        yield CheckResult(
            "Model", "TUSKMATE_MODEL is set alone, so no model is used", "Set OPENAI_BASE_URL too."
        )
    elif not services.llm:
        yield CheckResult("Model", dependencies.describe_llm(services))
    clients_by_name = {client.name: client for client in (services.llm, services.background_llm) if client}
    yield from map(_check_extraction, clients_by_name.values())


def _check_extraction(client: LLMClient) -> CheckResult:
    llm_description = f"{client.name} at {client.host}"
    default_fix = "Choose a model that follows instructions and writes JSON."
    try:
        extraction = client.request_completion(
            PROBE_PROMPT, {"message": PROBE_MESSAGE}, Extracted, on_usage=lambda *_: None
        )
    except LLMError as error:
        fix = LLM_FIXES.get(error.reason, default_fix)
        return CheckResult("Model", f"{llm_description} failed an extraction ({error.reason})", fix)
    if "Redis" not in extraction.quote or extraction.quote.strip(" .") not in PROBE_MESSAGE:
        return CheckResult("Model", f"{llm_description} made up a quote", default_fix)
    return CheckResult("Model", f"{llm_description} extracted a decision")


def _check_platforms(services: Services) -> Iterator[CheckResult]:
    settings = services.settings
    if settings.slack_bot_token:
        from bot.slack import manifest as slack

        yield from slack.run_checks(settings)
    if settings.feishu_app_id:
        from bot.feishu import manifest as feishu

        yield from feishu.run_checks(settings)
    if not (settings.slack_bot_token or settings.feishu_app_id):
        yield CheckResult("Platforms", "none, so only the terminal chat works; `tuskmate init` sets one up")
