"""A mock of an OpenAI-compatible server, on localhost."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_args):
        pass

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request | {"key": self.headers["Authorization"]})
            number = len(server.requests)
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        time.sleep(0.002)
        status, reply, finish = server.fault(number, request) or (200, server.reply(request["messages"]), "stop")
        message = reply if isinstance(reply, dict) else {"content": reply}
        choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
        body = json.dumps({"choices": [choice]} if status == 200 else {"error": {"message": reply}}).encode()
        with server.lock:
            server.open -= 1
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(reply):
    """`reply(messages)` answers, unless `fault(number, request)` gives a status, a text and a finish reason."""
    mock = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    mock.handle_error = lambda *_: None  # a client that timed out has hung up
    mock.lock, mock.requests, mock.open, mock.most_open = threading.Lock(), [], 0, 0
    mock.reply, mock.fault = reply, lambda *_: None
    mock.address = f"http://127.0.0.1:{mock.server_port}/v1"
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    yield mock
    mock.shutdown()
    mock.server_close()
