"""Print what Alertmanager sends, to try the alerts before a pager is connected.

Usage: python print_notifications.py [PORT]
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class NotificationPrinter(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        notification = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for alert in notification["alerts"]:
            annotations = alert["annotations"]
            summary = annotations.get("summary", "")
            line = f"{alert['status']} {alert['labels']['alertname']}: {summary}"
            for text in filter(
                None, (line, *map(annotations.get, ("description", "status_url", "runbook_url")))
            ):
                print("".join(character if character.isprintable() else " " for character in text))
        print(flush=True)
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    server = HTTPServer(
        ("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 5001), NotificationPrinter
    )
    print(f"Waiting for notifications at http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
