"""Downloads and loads the embedding model and the reranker. Without them, search uses keywords only."""

import threading
import time

import click

from tuskmate.core.logging import log
from tuskmate.inference.embeddings import Embedder
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.inference.reranker import Reranker
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import IndexMessages
from tuskmate.services import Services
from workers.in_process import Worker

DOWNLOAD_RETRY_SECONDS = 300


def prepare_embedder(services: Services) -> None:
    _try_prepare(services.embedder, fallback_notice="Searching by keyword only.")


def prepare_for_answers(worker: Worker) -> None:
    """Prepare the embedder and the reranker, unless another process runs the jobs."""
    if worker.data_lock.try_acquire():
        prepare_embedder(worker.services)
        if worker.services.reranker:
            _try_prepare(worker.services.reranker, fallback_notice="Answering without the reader.")


def prepare_in_background(services: Services) -> None:
    def prepare_encoders() -> None:
        _prepare_with_retries(services.embedder, fallback_notice="searching by keyword only")
        with services.database.begin_transaction() as session:
            job_queue.enqueue_job(session, IndexMessages())
        if services.reranker:
            _prepare_with_retries(services.reranker, fallback_notice="answering without the reranker")

    threading.Thread(target=prepare_encoders, daemon=True).start()


def _try_prepare(encoder: Embedder | Reranker, *, fallback_notice: str) -> None:
    try:
        encoder.prepare_model()
    except EncoderUnavailableError as error:
        click.echo(f"{error}\n{fallback_notice}", err=True)


def _prepare_with_retries(encoder: Embedder | Reranker, *, fallback_notice: str) -> None:
    while True:
        try:
            return encoder.prepare_model()
        except EncoderUnavailableError as error:
            log.warning(fallback_notice, error=str(error))
            time.sleep(DOWNLOAD_RETRY_SECONDS)
