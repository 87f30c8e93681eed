"""The LLM as use cases call it: within a project's token budget, metered, and always optional."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from tuskmate.core.logging import log
from tuskmate.core.settings import Settings
from tuskmate.jobs.remote_calls import CallContext
from tuskmate.llm import budget
from tuskmate.llm.client import LLMClient, LLMError
from tuskmate.storage.models.usage import LLMCall
from tuskmate.text.sanitization import sanitize_text

_URL = re.compile(r"(?:[a-z][a-z0-9+.-]{1,15}://|www\.)[!#-&*-;=?-Z^-~]*[\w/]", re.IGNORECASE | re.ASCII)


class _BudgetExhaustedError(Exception):
    pass


@dataclass
class BudgetedLLM:
    """Built by `Services.get_llm`. The entry point saves the usage, even if its own work is rolled back."""

    client: LLMClient | None
    settings: Settings
    call_context: CallContext
    project_id: int
    skill: str
    failure: Literal["absent", "failed", "over_budget"] | None = None  # why the last request returned None
    error_code: str | None = None  # `LLMError.reason` of the last failure, such as "context_too_small"
    _remaining_tokens: int | None = field(default=None, init=False)  # excluding unsaved calls

    def request_completion[Response: BaseModel](
        self, instructions: str, prompt_data: Mapping[str, object], response_schema: type[Response]
    ) -> Response | None:
        """Return the response, or None and set `failure`. Call it before the transaction's first write."""
        if self.client is None:
            self.failure = "absent"
            return None
        self.call_context.require_slow_queue()
        try:
            with self.call_context.guard_call(before_call=self._require_budget):
                try:
                    response = self.client.request_completion(
                        instructions, prompt_data, response_schema, on_usage=self._record_call
                    )
                except LLMError as error:
                    log.warning("LLM call failed", skill=self.skill, reason=error.reason)
                    self._record_call(0, 0, failure=error.reason)
                    self.failure, self.error_code = "failed", error.reason
                    return None
        except _BudgetExhaustedError:
            self.failure = "over_budget"
            return None
        self.failure = self.error_code = None
        prompt_urls = set(_URL.findall(json.dumps(prompt_data, ensure_ascii=False, default=str)))
        return response_schema.model_validate(
            self._sanitize_value(response.model_dump(by_alias=True), prompt_urls)
        )

    def _sanitize_value(self, value: Any, prompt_urls: set[str]) -> Any:
        """Sanitize every string in `value`, and remove the URLs that are not in `prompt_urls`."""
        if isinstance(value, dict):
            return {key: self._sanitize_value(item, prompt_urls) for key, item in value.items()}
        if isinstance(value, list):
            return [self._sanitize_value(item, prompt_urls) for item in value]
        if type(value) is str:
            return sanitize_text(
                _URL.sub(lambda url: url[0] if url[0] in prompt_urls else "…", value), self.settings
            )
        return value

    def _require_budget(self) -> None:
        """Reuse the last query's result during a concurrent call, since a query opens a transaction."""
        context = self.call_context
        if self._remaining_tokens is None or not context.active_call_count:
            self._remaining_tokens = budget.get_remaining_tokens(
                context.session, self.settings, self.project_id
            )
        unsaved_calls = [call for call in context.unsaved_llm_calls if call.project_id == self.project_id]
        unsaved_tokens = sum(call.prompt_tokens + call.completion_tokens for call in unsaved_calls)
        if unsaved_tokens >= self._remaining_tokens:
            raise _BudgetExhaustedError

    def _record_call(self, prompt_tokens: int, completion_tokens: int, *, failure: str | None = None) -> None:
        call = LLMCall(project_id=self.project_id, skill=self.skill, model=self.client and self.client.name)
        call.prompt_tokens, call.completion_tokens, call.failure = prompt_tokens, completion_tokens, failure
        self.call_context.unsaved_llm_calls.append(call)
