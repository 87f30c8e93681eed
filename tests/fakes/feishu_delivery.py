"""Feishu's two event transports. `deliver_payload` returns the status code and the response body."""

import base64
import hashlib
import json
import os
import queue
import secrets
import threading
import time
from contextlib import suppress

import httpx2
from Crypto.Cipher import AES
from Crypto.Util.Padding import pad
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

ENCRYPT_KEY, VERIFICATION_TOKEN, TICKET = "encrypt-key", "verification-token", "secret-ticket"
TIMEOUT_SECONDS = 60


def build_signed_request(payload, *, key=ENCRYPT_KEY, signed_at=None):
    """Return the headers and encrypted body of a webhook request for `payload`."""
    iv = os.urandom(16)
    cipher = AES.new(hashlib.sha256(key.encode()).digest(), AES.MODE_CBC, iv)
    ciphertext = base64.b64encode(iv + cipher.encrypt(pad(json.dumps(payload).encode(), 16)))
    body = json.dumps({"encrypt": ciphertext.decode()}).encode()
    signed_at, nonce = str(signed_at or int(time.time())), str(secrets.randbelow(10**9))
    headers = {
        "X-Lark-Request-Timestamp": signed_at,
        "X-Lark-Request-Nonce": nonce,
        "X-Lark-Signature": hashlib.sha256((signed_at + nonce + key).encode() + body).hexdigest(),
    }
    return headers, body


class Webhook:
    def __init__(self, url):
        self.url = url
        self._client = httpx2.Client(trust_env=False, verify=False, timeout=TIMEOUT_SECONDS)

    def deliver_payload(self, payload):
        return self.post_request(*build_signed_request(payload))

    def post_request(self, headers, body):
        response = self._client.post(self.url, headers=headers, content=body)
        return response.status_code, response.json()

    def close(self):
        self._client.close()


class LongConnection:
    MAX_FRAME_BYTES = 4096  # a larger payload is split across frames

    def __init__(self):
        self._server = serve(self._handle_connection, "127.0.0.1", 0)
        self._connected = threading.Event()
        self._responses = queue.Queue()
        self._connection = None
        port = self._server.socket.getsockname()[1]
        self.url = f"ws://127.0.0.1:{port}/ws/v2?device_id=1&service_id=7&ticket={TICKET}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def wait_until_connected(self):
        assert self._connected.wait(TIMEOUT_SECONDS), "the app did not connect"

    def deliver_payload(self, payload):
        from lark_oapi.ws.pb.pbbp2_pb2 import Frame

        self.wait_until_connected()
        data, message_id = json.dumps(payload).encode(), secrets.token_hex(8)
        chunks = [
            data[start : start + self.MAX_FRAME_BYTES] for start in range(0, len(data), self.MAX_FRAME_BYTES)
        ]
        for index, chunk in enumerate(chunks):
            frame = Frame(SeqID=0, LogID=0, service=7, method=1, payload=chunk)
            headers = {"type": "event", "message_id": message_id, "trace_id": "t", "sum": len(chunks)}
            for key, value in {**headers, "seq": index}.items():
                frame.headers.add(key=key, value=str(value))
            self._connection.send(frame.SerializeToString())
        response = self._responses.get(timeout=TIMEOUT_SECONDS)
        return response["code"], json.loads(base64.b64decode(response.get("data", "")) or "{}")

    def drop_connection(self):
        self._connected.clear()
        self._connection.close()

    def close(self):
        self._server.shutdown()

    def _handle_connection(self, connection):
        from lark_oapi.ws.pb.pbbp2_pb2 import Frame

        self._connection = connection
        self._connected.set()
        with suppress(ConnectionClosed):
            for data in connection:
                frame = Frame.FromString(data)
                if frame.method == 1:
                    self._responses.put(json.loads(frame.payload))
