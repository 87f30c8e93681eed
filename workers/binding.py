"""Builds the view of the services and platform clients that one unit of work receives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from threading import Semaphore
from typing import Any, cast

from bot.platform import Bot, Platform
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import Queue, SendBudgetWarnings
from tuskmate.jobs.remote_calls import CallContext
from tuskmate.llm import budget
from tuskmate.services import Services
from tuskmate.storage.models.usage import LLMCall
from tuskmate.storage.session import Session


def bind_services(services: Services, session: Session) -> Services:
    """Return a view that ends `session`'s read transaction before each remote call, and saves LLM usage."""
    return services.bind_context(
        CallContext(session, partial(_save_llm_calls, services, session.correlation_id))
    )


def bind_bot(
    bot: Bot,
    session: Session,
    *,
    job_id: int | None = None,
    queue: Queue = Queue.SLOW,
    compute_slots: Semaphore | None = None,
) -> Bot:
    """Like `bind_services`, and guard the platform clients too."""
    save_llm_calls = partial(_save_llm_calls, bot.services, session.correlation_id)
    context = CallContext(session, save_llm_calls, job_id, queue, compute_slots)
    platforms = {
        name: cast(Platform, _GuardedClient(client, context)) for name, client in bot.platforms.items()
    }
    return replace(bot, services=bot.services.bind_context(context), platforms=platforms, unbound=bot)


class _GuardedClient:
    """Guards every method of `client`, and every step of an iterator that a method returns."""

    def __init__(self, client: Platform, context: CallContext) -> None:
        self._client, self._context = client, context

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        return partial(self._call_method, attribute) if callable(attribute) else attribute

    def _call_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._context.guard_call():
            result = method(*args, **kwargs)
        return self._guard_iterator(result) if isinstance(result, Iterator) else result

    def _guard_iterator(self, iterator: Iterator[object]) -> Iterator[object]:
        sentinel = object()
        while True:
            with self._context.guard_call():
                item = next(iterator, sentinel)
            if item is sentinel:
                return
            yield item


def _save_llm_calls(services: Services, correlation_id: str | None, llm_calls: list[LLMCall]) -> None:
    """Use a separate transaction: the tokens are spent even if the job is rolled back."""
    with services.database.begin_transaction() as session:
        session.correlation_id = correlation_id
        session.add_all(llm_calls)
        for project_id in {call.project_id for call in llm_calls}:
            if budget.get_spent_fraction(session, services.settings, project_id) >= budget.WARNING_THRESHOLD:
                job_queue.enqueue_job(session, SendBudgetWarnings())
