"""Keeps remote calls outside database transactions, and the slow ones off the fast queue.

An entry point binds a `CallContext` to its view of the services and platform clients. Each of them makes its
calls inside `guard_call`, so no skill has to declare that it calls out.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tuskmate.jobs.payloads import Queue
from tuskmate.storage.database import end_read_transaction
from tuskmate.storage.models.usage import LLMCall
from tuskmate.storage.session import Session


class SlowQueueRequired(BaseException):
    """The executor rolls the job back, and runs it again from its start on the slow queue.

    It is not an `Exception`, so that no error handler in a skill can suppress it.
    """


@dataclass
class CallContext:
    """The remote calls of one unit of work. Threads that it starts may share it."""

    session: Session
    save_llm_calls: Callable[[list[LLMCall]], None]  # the entry point's; called while no call is active
    job_id: int | None = None
    queue: Queue = Queue.SLOW
    compute_slots: threading.Semaphore | None = None  # the job holds one, except during remote calls
    unsaved_llm_calls: list[LLMCall] = field(default_factory=list, init=False)
    active_call_count: int = field(default=0, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def require_slow_queue(self) -> None:
        if self.queue == Queue.FAST:
            raise SlowQueueRequired

    @contextmanager
    def guard_call(self, *, before_call: Callable[[], None] | None = None) -> Iterator[None]:
        """Release the database connection and the compute slot until the last concurrent call returns.

        `before_call` has exclusive use of `session`. Raises `RuntimeError` after an uncommitted write.
        """
        with self._lock:
            if before_call:
                before_call()
            end_read_transaction(self.session)
            self.active_call_count += 1
            if self.compute_slots and self.active_call_count == 1:
                self.compute_slots.release()
        try:
            yield
        finally:
            with self._lock:
                self.active_call_count -= 1
                if self.active_call_count == 0:
                    self._resume_work()

    def _resume_work(self) -> None:
        if self.compute_slots:
            self.compute_slots.acquire()
        llm_calls, self.unsaved_llm_calls = self.unsaved_llm_calls, []
        if llm_calls:
            self.save_llm_calls(llm_calls)
