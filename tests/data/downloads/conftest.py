import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from prediff.data.downloads import session

PART_BYTES = 100_000


def s3_etag(content):
    parts = [hashlib.md5(content[i : i + PART_BYTES]) for i in range(0, len(content), PART_BYTES)]
    joined = hashlib.md5(b"".join(part.digest() for part in parts)).hexdigest()
    return f'"{joined}-{len(parts)}"' if len(parts) > 1 else f'"{parts[0].hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name, _, query = self.path.partition("?")
        server, path = self.server, self.server.root / name[1:]
        if status := (server.refusals.pop(0) if server.refusals else not path.exists() and 404):
            return self.send_error(status)
        body = path.read_bytes()
        etag, ranged = server.etag(body), server.ranges and "Range" in self.headers
        if ranged:
            first, last = map(int, self.headers["Range"][6:].split("-"))
            body = body[first : last + 1]
        self.send_response(206 if ranged else 200)
        self.send_header("Content-Length", str(PART_BYTES if query else len(body)))
        if etag:
            self.send_header("ETag", etag)
        self.end_headers()
        return body

    def do_GET(self):
        if body := self.do_HEAD():
            body = self.server.faults.pop(len(self.server.sent), bytes)(body)
            self.server.sent.append(len(body))
            self.wfile.write(body)

    def version_string(self):
        return self.server.name

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `root` on loopback as S3 does, until a test changes its ways.

    `refusals` are the statuses of the next requests, where 0 lets one through. `faults` maps the
    number of a body to what becomes of it, and `sent` lists the sizes of the bodies.
    """
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(session, "RETRIES", session.RETRIES.new(backoff_factor=0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.url = tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
        server.name, server.etag, server.ranges = "AmazonS3", s3_etag, True
        server.sent, server.faults, server.refusals = [], {}, []
        server.root.mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
