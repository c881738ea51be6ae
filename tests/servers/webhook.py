"""A receiver that keeps what Alertmanager posts to it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.process import HOST


class Webhook:
    """`notifications` holds each JSON body, oldest first, and `paths` where each was posted."""

    def __init__(self):
        self.notifications, self.paths = notifications, paths = [], []
        lock = threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with lock:
                    paths.append(self.path)
                    notifications.append(body)
                self.send_response(200)
                self.send_header("Content-Length", "2")
                self.end_headers()
                self.wfile.write(b"ok")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}/"

    def find_notifications(self, alertname):
        """The notifications that hold an alert of this name."""
        return [
            n
            for n in self.notifications
            if any(a["labels"]["alertname"] == alertname for a in n["alerts"])
        ]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
