"""A stand-in for a language model's server, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish="stop"):
    text = content if isinstance(content, str) else json.dumps(content)
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": finish}]}, {}


def failure(status, message, headers=None):
    return status, {"error": {"message": message}}, headers or {}


SILENCE = None  # no reply until the server stops


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": name} for name in self.server.models]}, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        self.server.headers = str(self.headers)
        reply = self.server.replies.pop(0)
        if reply is SILENCE:
            self.server.stopping.wait()
        else:
            self.send(*reply)

    def send(self, status, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mock_server(*replies, models=("mock",)):
    """Runs a server that sends the replies in turn. Its `requests` are those that it has received."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies = list(replies)
        server.requests = []
        server.models = models
        server.stopping = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
