"""A receiver of Apprise's JSON notifications, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pipeline.harness import eventually


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.messages, self.url = [], f"json://127.0.0.1:{self.server_port}/hook-7f3a9c"

    def take(self, title):
        """Wait for the next message with this title, and return its text and its link."""
        message = eventually(lambda: next((each for each in self.messages if each["title"] == title), None))
        self.messages.remove(message)
        return message["message"].splitlines()


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
