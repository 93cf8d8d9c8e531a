"""Keeps a SQLite table of Deployments: python mirror.py FILE HOST PORT"""

import json
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

TABLE = """CREATE TABLE IF NOT EXISTS deployments (
    namespace TEXT, name TEXT, object TEXT, sync INTEGER, PRIMARY KEY (namespace, name))"""


def apply(db, headers, body):
    event, sync = headers["X-Kubernetes-Event-Type"], int(headers["X-Courier-Sync"])
    if event == "SYNCED":
        # Every Deployment that exists now has this number, so the older rows are stale.
        db.execute("DELETE FROM deployments WHERE sync < ?", (sync,))
        return
    metadata = json.loads(body)["metadata"]
    key = metadata["namespace"], metadata["name"]
    if event == "DELETED":
        db.execute("DELETE FROM deployments WHERE namespace = ? AND name = ?", key)
    else:
        db.execute("REPLACE INTO deployments VALUES (?, ?, ?, ?)", (*key, body.decode(), sync))


class Handler(BaseHTTPRequestHandler):
    timeout = 10  # requests are served one at a time, so a stalled client would block the rest

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.db as db:  # commit before answering; after an error, the relay retries
            apply(db, self.headers, body)
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    file, host, port = sys.argv[1:]
    server = HTTPServer((host, int(port)), Handler)
    server.db = sqlite3.connect(file)
    server.db.execute(TABLE)
    server.serve_forever()
