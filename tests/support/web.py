"""A web server on 127.0.0.1 that can be watched, held up and made to fail."""

import http.server
import threading
from contextlib import contextmanager
from pathlib import Path

from dml.storage.versions import SAMPLE_BYTES


def is_sample(headers):
    """Whether a request is for the start of a chunk, by which dml tells that a store has changed."""
    return headers.get("Range") == f"bytes=0-{SAMPLE_BYTES - 1}"


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site, (path, _, query) = self.server, self.path.partition("?")
        (site.samples if is_sample(self.headers) else site.requests).append((self.command, path))
        file = site.folder / path.lstrip("/")
        status = site.answer(path, query) or (200 if file.is_file() else 404)
        body = file.read_bytes() if status in (200, "cut") else b""
        if body and site.knows_ranges and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            body = body[int(first) : int(last) + 1] if first else body[-int(last) :]
            status = 206 if status == 200 else status
        self.send_response(200 if status == "cut" else status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.close_connection = status == "cut"
        if self.command == "GET":
            self.wfile.write(body[:-1] if status == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Site(http.server.ThreadingHTTPServer):
    """`answer(path, query)` may wait, and gives a status, "cut" to break off the body, or None to serve."""

    request_queue_size = 256
    knows_ranges = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests, self.samples = Path(folder), [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda path, query: None

    def chunk_requests(self):
        return [path for _, path in self.requests if "/c/" in path]


@contextmanager
def serving(folder):
    with Site(folder) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            yield site
        finally:
            site.shutdown()
