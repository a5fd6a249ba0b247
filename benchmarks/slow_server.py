"""`python slow_server.py FOLDER SECONDS` serves files on 127.0.0.1, each after a delay, and prints its port.

To read an object, S3's protocol needs no more than this. The kernel sends the bytes, so the server takes
little from the cores that it shares with what is measured.
"""

import socketserver
import sys
import time
from pathlib import Path


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        for request in self.rfile:
            while self.rfile.readline().strip():
                pass
            time.sleep(float(sys.argv[2]))
            method, path, _ = request.decode().split()
            file = Path(sys.argv[1], path.lstrip("/"))
            if not file.is_file():
                self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                continue
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % file.stat().st_size)
            if method == "GET":
                with file.open("rb") as content:
                    self.connection.sendfile(content)


class _Server(socketserver.ThreadingTCPServer):
    request_queue_size = 256
    daemon_threads = True


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
