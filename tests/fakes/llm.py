"""A scripted OpenAI-compatible server on loopback."""

import hashlib
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ERRORS = {
    "rate_limited": (429, "Rate limit reached"),
    "server_error": (500, "The server had an error"),
    "unauthorized": (401, "Incorrect API key provided"),
    "rejected": (400, "Unsupported parameter"),
    "context_too_small": (400, "This model's maximum context length is 4096 tokens"),
}
DISTORTIONS = {
    "empty": lambda text: "",
    "cut_off": lambda text: text[: len(text) // 2],
    "not_json": lambda text: "Sure, happy to help with that!",
    "wrong_shape": lambda text: '{"unexpected": true}',
    "think": lambda text: f'<think>Perhaps {{"draft": 1}}?</think>\n{text}',
    "fenced": lambda text: f"Here you are:\n```json\n{text}\n```",
}
FAULTS = {*ERRORS, *DISTORTIONS, "timeout", "trickle", "unreachable", "bad_response", "no_usage"}


@dataclass(frozen=True)
class Call:
    """One chat request: the system prompt without its schema, the prompt data, and the schema's title."""

    instructions: str
    prompt_data: dict
    schema_name: str
    body: dict


class FakeLLM:
    """A context manager. Point the LLM client at `url`, script it with `set_response`, and read `calls`."""

    def __init__(self):
        self.calls = []
        self.embedded = []
        self.usage = {"prompt_tokens": 100, "completion_tokens": 20}
        self._responses = {}
        self._fault, self._remaining_fault_count = None, 0
        self._lock = threading.Lock()
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def set_response(self, schema_name, response):
        """Respond to `schema_name` with a dict, a string, or a function from prompt data to either."""
        self._responses[schema_name] = response

    def inject_fault(self, fault, *, times=float("inf")):
        """Apply `fault`, one of `FAULTS`, to the next `times` requests or until `clear_fault`."""
        assert fault in FAULTS, f"choose from {sorted(FAULTS)}"
        self._fault, self._remaining_fault_count = fault, times

    def clear_fault(self):
        self._remaining_fault_count = 0

    def consume_fault(self):
        with self._lock:
            self._remaining_fault_count -= 1
            return self._fault if self._remaining_fault_count >= 0 else None

    def record_call(self, body):
        system_prompt, user_prompt = (message["content"] for message in body["messages"][:2])
        instructions, _, schema = system_prompt.rpartition("\n")
        call = Call(instructions, json.loads(user_prompt), json.loads(schema)["title"], body)
        self.calls.append(call)
        return call

    def build_completion(self, call, fault):
        if call.schema_name not in self._responses and fault not in DISTORTIONS:
            return _build_error(400, f"No answer is scripted for {call.schema_name}")
        response = self._responses.get(call.schema_name, {})
        response = response(call.prompt_data) if callable(response) else response
        text = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": DISTORTIONS.get(fault, str)(text)},
            "finish_reason": "length" if fault == "cut_off" else "stop",
        }
        usage = (
            {} if fault == "no_usage" else {"usage": {**self.usage, "total_tokens": sum(self.usage.values())}}
        )
        return 200, {"object": "chat.completion", "model": call.body["model"], "choices": [choice], **usage}

    def build_embeddings(self, body):
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        self.embedded += texts
        data = [
            {"object": "embedding", "index": index, "embedding": _compute_vector(text)}
            for index, text in enumerate(texts)
        ]
        usage = {"prompt_tokens": len(texts), "total_tokens": len(texts)}
        return 200, {"object": "list", "model": body["model"], "data": data, "usage": usage}


def _build_error(status, message):
    return status, {"error": {"message": message}}


def _compute_vector(text):
    """Return a unit vector of hashed character bigrams, so that similar texts have similar vectors."""
    counts = [0] * 256
    padded_text = f" {text.lower()} "
    for index in range(len(padded_text) - 1):
        counts[hashlib.sha256(padded_text[index : index + 2].encode()).digest()[0]] += 1
    norm = sum(count**2 for count in counts) ** 0.5
    return [count / norm for count in counts]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        fake = self.server.fake
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = None if self.path.endswith("/embeddings") else fake.record_call(body)
        fault = fake.consume_fault()
        with suppress(ConnectionError):  # The client may have timed out.
            if fault == "timeout":
                fake.closing.wait()
            elif fault == "trickle":
                self._send_headers(200)
                while not fake.closing.wait(0.02):
                    self.wfile.write(b"\n")
            elif fault == "bad_response":
                self._send_json(200, "<html>Welcome</html>")
            elif fault in ERRORS:
                self._send_json(*_build_error(*ERRORS[fault]))
            elif fault != "unreachable":
                self._send_json(
                    *(fake.build_completion(call, fault) if call else fake.build_embeddings(body))
                )

    def _send_headers(self, status):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()

    def _send_json(self, status, payload):
        self._send_headers(status)
        self.wfile.write(json.dumps(payload).encode())

    def log_message(self, *arguments):
        pass
