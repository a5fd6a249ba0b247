"""Stands in for a node: runs the containers of each Pod as processes of this machine.

It follows commands, variables, Secrets, volumes, init containers, restart policies and HTTP readiness probes,
and resolves the names of Services. It ignores images, users, resource limits and network policies.
"""

import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from deploy.tests.kubernetes.control_plane import NAMESPACE, start, stop


class Kubelet:
    """Each PersistentVolumeClaim is the folder of its name in `claims`."""

    def __init__(self, plane, claims):
        self.plane, self.claims = plane, claims
        # Components, such as "worker", whose Pods find no room and stay Pending.
        self.unschedulable = set()
        self._pods = {}
        self._stopping = threading.Event()
        # A private copy, under deploy/tests/isolated.
        self._hosts = Path("/etc/hosts")
        self._own_hosts = self._hosts.read_text()

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._loop = self._thread.submit(self._run)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.shutdown()
        for pod in self._pods.values():
            stop(pod.process)
        self._hosts.write_text(self._own_hosts)
        self._loop.result()

    def is_idle(self):
        return not self._pods

    def _run(self):
        with httpx.Client(trust_env=False) as self.prober:
            while not self._stopping.wait(0.25):
                self._resolve_services()
                self._follow_pods()

    def _resolve_services(self):
        with self._hosts.open("a") as file:
            for service in self.plane.list("services"):
                name = f"{service['metadata']['name']}.{NAMESPACE}"
                line = f"127.0.0.1 {name} {name}.svc\n"
                selected = self.plane.list("pods", labels=service["spec"]["selector"])
                if len(selected) == 1 and line not in self._hosts.read_text():
                    file.write(line)

    def _follow_pods(self):
        wanted = {pod["metadata"]["name"]: pod for pod in self.plane.list("pods")}
        for name in self._pods.keys() - wanted.keys():
            stop(self._pods[name].process)
            del self._pods[name]
        for name, manifest in wanted.items():
            if manifest["metadata"]["labels"]["dask.org/component"] in self.unschedulable:
                continue
            if name not in self._pods:
                self._pods[name] = _Pod(self, name, manifest["spec"])
            self._pods[name].advance()


class _Pod:
    def __init__(self, kubelet, name, spec):
        self.kubelet, self.plane, self.name, self.spec = kubelet, kubelet.plane, name, spec
        [main] = spec["containers"]
        self.containers = [*spec.get("initContainers", []), main]
        self.reported = None
        self._start()

    def advance(self):
        code, is_main = self.process.poll(), len(self.containers) == 1
        if code is None:
            self._report("Running" if is_main else "Pending", ready=is_main and self._is_ready())
        elif code == 0 and not is_main:
            del self.containers[0]
            self._start()
        elif self.spec["restartPolicy"] == "Never":
            self._report("Failed" if code else "Succeeded", ready=False)
        else:
            self._start()

    def _start(self):
        container = self.containers[0]
        variables = self._variables(container)
        command = [
            re.sub(r"\$\((\w+)\)|\$(\$)", lambda match: match[2] or variables.get(match[1], match[0]), word)
            for word in container["command"] + container.get("args", [])
        ]
        # A /run of the container's own, so that mount points can be made there.
        steps = [["mount", "-t", "tmpfs", "tmpfs", "/run"]]
        steps += [
            ["mount", "--mkdir", "--bind", self._volume(mount["name"]), mount["mountPath"]]
            for mount in container["volumeMounts"]
        ]
        steps += [["cd", container["workingDir"]], ["exec", *command]]
        self.process = start(
            ["unshare", "--mount", "sh", "-ec", "\n".join(map(shlex.join, steps))],
            self.plane.folder / f"{self.name}.{container['name']}.log",
            env={"PATH": self.plane.environment["PATH"], "PYTHONUNBUFFERED": "1"} | variables,
        )

    def _variables(self, container):
        variables = {
            name: value
            for source in container.get("envFrom", [])
            for name, value in self.plane.secret(source["secretRef"]["name"]).items()
        }
        return variables | {variable["name"]: variable.get("value", "") for variable in container["env"]}

    def _volume(self, name):
        [volume] = [volume for volume in self.spec["volumes"] if volume["name"] == name]
        if "persistentVolumeClaim" in volume:
            return str(self.kubelet.claims / volume["persistentVolumeClaim"]["claimName"])
        folder = self.plane.folder / self.name / name
        folder.mkdir(parents=True, exist_ok=True)
        if "secret" in volume:
            for file, text in self.plane.secret(volume["secret"]["secretName"]).items():
                (folder / file).write_text(text)
        return str(folder)

    def _is_ready(self):
        probe = self.containers[0].get("readinessProbe")
        if probe is None or self.reported == ("Running", True):
            return True
        ports = {port["name"]: port["containerPort"] for port in self.containers[0]["ports"]}
        url = f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
        with suppress(httpx.TransportError):
            return self.kubelet.prober.get(url).is_success
        return False

    def _report(self, phase, ready):
        if self.reported == (phase, ready):
            return
        conditions = [{"type": kind, "status": str(ready)} for kind in ("ContainersReady", "Ready")]
        reply = self.plane.api.patch(
            f"/api/v1/namespaces/{NAMESPACE}/pods/{self.name}/status",
            json={"status": {"phase": phase, "conditions": conditions}},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        if reply.is_success:
            self.reported = phase, ready
