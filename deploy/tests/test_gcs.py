"""The real gcsfs, against a mock of Google Cloud Storage that refuses every request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import dml


class Refusing(BaseHTTPRequestHandler):
    """Answers with the status that the bucket is named after, as in `status-403`."""

    def do_GET(self):
        status = int(self.path.partition("status-")[2][:3])
        body = json.dumps({"error": {"code": status, "message": "The mock says no."}}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def options(monkeypatch):
    # Otherwise gcsfs first asks for the kind of bucket through gRPC, which the mock does not speak.
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {"token": "anon", "project": "test", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


@pytest.mark.parametrize(("status", "kind"), [(401, PermissionError), (403, PermissionError), (400, OSError)])
def test_a_refusal_is_a_permission_error(options, status, kind):
    url = f"gs://status-{status}/x.zarr"
    for call, arguments in [(dml.open, [url]), (dml.write, [np.eye(2), url])]:
        with pytest.raises(OSError, match=f"(?s)status-{status}/x.zarr.*The mock says no") as raised:
            call(*arguments, storage_options=options)
        assert raised.type is kind
