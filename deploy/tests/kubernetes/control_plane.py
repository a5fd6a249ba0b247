"""A real etcd, API server and controller manager, with the Dask operator under its chart's permissions."""

import json
import os
import secrets
import ssl
import subprocess
import sys
import time
from base64 import b64decode
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import httpx
import psutil

SERVER = "https://127.0.0.1:16443"
NAMESPACE = "analysis"
OPERATOR_NAMESPACE = "dask-operator"
_ETCD = "http://127.0.0.1:12379"
_PATIENCE_SECONDS = 240


def wait_for(condition, what):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.25)
    return value


def start(command, log, **options):
    with log.open("ab") as file:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)


def stop(process):
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class ControlPlane(ExitStack):
    """All files, logs included, are in `folder`. Leaving the context ends the servers."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._key, self._certificate = folder / "key.pem", folder / "certificate.pem"
        self._servers = {}
        # Nothing is inherited that could lead a client to another cluster, or through a proxy.
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "admin.json"),
        }

    def start(self):
        self._start_api_server()
        # First, because the garbage collector takes half a minute to notice new kinds of resource.
        self._start_operator()
        self._serve(
            "kube-controller-manager",
            f"--kubeconfig={self.environment['KUBECONFIG']}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=deployment,replicaset,garbagecollector,serviceaccount",
        )
        self.run("kubectl", "create", "namespace", NAMESPACE)
        # The API server then refuses Pods that could run as root or gain privileges.
        self.run("kubectl", "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        wait_for(lambda: self.list("serviceaccounts"), "the namespace's service account")

    def run(self, *command):
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def list(self, kind, group=None, namespace=NAMESPACE, labels=None):
        self._check_servers()
        root = f"/apis/{group}/v1" if group else "/api/v1"
        selector = ",".join(f"{name}={value}" for name, value in (labels or {}).items())
        reply = self.api.get(f"{root}/namespaces/{namespace}/{kind}", params={"labelSelector": selector})
        return reply.raise_for_status().json()["items"]

    def secret(self, name):
        reply = self.api.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{name}").raise_for_status()
        return {key: b64decode(value).decode() for key, value in reply.json()["data"].items()}

    def _start_api_server(self):
        self.run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", self._key, "-out", self._certificate),
        )
        token = secrets.token_hex()
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._write_kubeconfig("admin", token)
        self._serve(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--listen-peer-urls=http://127.0.0.1:12380",
        )
        self._serve(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={httpx.URL(SERVER).port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.96.0.0/24",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={SERVER}",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
        )
        self.api = httpx.Client(
            base_url=SERVER,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=self._certificate),
            timeout=60,
            trust_env=False,
        )
        self.enter_context(self.api)
        wait_for(self._is_ready, "the API server")

    def _start_operator(self):
        package = Path(find_spec("dask_kubernetes").origin).parent
        chart = package / "operator/deployment/helm/dask-kubernetes-operator"
        place = f"--namespace={OPERATOR_NAMESPACE}"
        self.run("helm", "install", "dask-kubernetes-operator", chart, place, "--create-namespace")
        token = self.run("kubectl", "create", "token", "dask-kubernetes-operator", place)
        self._serve(
            *("kopf", "run", "--all-namespaces", "--standalone"),
            *("--module=dask_kubernetes.operator.controller", Path(__file__).with_name("prompt_retries.py")),
            KUBECONFIG=self._write_kubeconfig("operator", token.strip()),
        )

    def _serve(self, name, *arguments, **environment):
        process = start([name, *arguments], self.folder / f"{name}.log", env=self.environment | environment)
        self._servers[name] = process
        self.callback(stop, process)

    def _check_servers(self):
        for name, process in self._servers.items():
            assert process.poll() is None, f"{name} ended:\n{(self.folder / f'{name}.log').read_text()}"

    def _is_ready(self):
        self._check_servers()
        with suppress(httpx.TransportError):
            return self.api.get("/readyz").is_success

    def _write_kubeconfig(self, user, token):
        cluster = {"server": SERVER, "certificate-authority": str(self._certificate)}
        context = {"cluster": "test", "user": user, "namespace": NAMESPACE}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.folder / f"{user}.json"
        path.write_text(json.dumps(config))
        return str(path)
