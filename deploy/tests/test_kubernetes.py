"""The chart in deploy/kubernetes, installed on a real control plane and run by the real Dask operator."""

import json
import os
import subprocess
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import httpx
import numpy as np
import pytest
import yaml
from distributed import Client, Event, Security
from threadpoolctl import threadpool_info

import dml
from deploy.tests.kubernetes.control_plane import OPERATOR_NAMESPACE, ControlPlane, wait_for
from deploy.tests.kubernetes.kubelet import Kubelet
from dml.decomposition import PCA

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/kubernetes"
DASK = "kubernetes.dask.org"
SCHEDULER = "127.0.0.1:8786"
X = np.random.default_rng(0).normal(size=(4000, 20)) * np.arange(1, 21)


@pytest.fixture(scope="module")
def plane(program, tmp_path_factory):
    for name in ("etcd", "helm", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl"):
        program(name)
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.start()
        yield plane


@pytest.fixture
def kubelet(plane, tmp_path):
    with Kubelet(plane, claims=tmp_path) as kubelet:
        yield kubelet


@pytest.fixture
def volume(tmp_path):
    """The claim's files, which Pods see at another path."""
    (tmp_path / "claim").mkdir()
    return tmp_path / "claim"


@pytest.fixture
def install(plane, kubelet, volume, tmp_path):
    """Installs the chart. Afterwards, uninstalling must leave no Pod."""
    (tmp_path / "data").mkdir()
    releases = []

    def install(name, **values):
        mounted = {"claim": volume.name, "mountPath": str(tmp_path / "data")}
        (tmp_path / "values.json").write_text(json.dumps({"image": "dml", "volume": mounted} | values))
        plane.run("helm", "install", name, CHART, "--values", tmp_path / "values.json")
        releases.append(name)

    yield install
    # pytest shows this if the test failed.
    print(plane.run("kubectl", "get", "daskjobs,daskclusters,deployments,pods,events"))
    for log in sorted(plane.folder.glob("*.log")):
        if log.stem.startswith(("kopf", *releases)):
            lines = [line for line in log.read_text().splitlines() if "HTTP Request" not in line]
            print(f"== {log.name}", *lines[-60:], sep="\n")
    for name in releases:
        plane.run("helm", "uninstall", name)
    wait_for(lambda: not plane.list("pods") and kubelet.is_idle(), "the Pods to go")


def outcome_of_job(plane):
    def outcome():
        [job] = plane.list("daskjobs", DASK)
        status = job.get("status", {}).get("jobStatus")
        return status in ("Successful", "Failed") and status

    return wait_for(outcome, "the job to end")


def workers(plane):
    return plane.list("pods", labels={"dask.org/component": "worker"})


def test_a_job_gives_the_local_result(plane, install, volume):
    # A table goes through scratch space, where the job's Pod writes and the workers read.
    np.savetxt(volume / "$$.csv", X, delimiter=",", header=",".join(f"x{i}" for i in range(20)), comments="")
    preload = Path(__file__).parent / "kubernetes/mark_work.py"
    install(
        "pca",
        args=["pca", "$$.csv", "-k", "3", "-o", "result"],
        env={"DASK_DISTRIBUTED__WORKER__PRELOAD": json.dumps([str(preload)])},
    )

    assert outcome_of_job(plane) == "Successful"
    local = PCA(3).fit(X)
    model, scores = dml.load(volume / "result/model.zarr"), dml.open(volume / "result/scores.zarr")
    np.testing.assert_allclose(model.components_, local.components_, atol=1e-9)
    np.testing.assert_allclose(scores.to_dask().compute(), local.transform(X), atol=1e-7)
    assert list(volume.glob("pca-default-worker-*.worked"))
    assert not list((volume / "scratch").iterdir())
    wait_for(lambda: not workers(plane), "the job's workers to go")
    check_that_the_key_stays_secret(plane, "pca")


def test_a_job_whose_workers_never_come_fails_without_running(plane, kubelet, install, volume):
    dml.write(X, volume / "x.zarr")
    kubelet.unschedulable.add("worker")
    install("starved", args=["pca", "x.zarr", "-k", "3", "-o", "result"], workers={"waitSeconds": 5})

    assert outcome_of_job(plane) == "Failed"
    assert [path.name for path in volume.iterdir()] == ["x.zarr"]
    log = (plane.folder / "starved-runner.wait-for-workers.log").read_text()
    assert "0/2 workers arrived" in log or "Timed out trying to connect" in log


def test_a_fixed_cluster_admits_only_its_key_and_keeps_it_when_upgraded(plane, kubelet, install):
    kubelet.unschedulable.add("worker")
    install("fixed")
    key = plane.secret("fixed-tls")
    plane.run("helm", "upgrade", "fixed", CHART, "--reuse-values")
    assert plane.secret("fixed-tls") == key
    assert not plane.list("daskautoscalers", DASK)

    with Client(f"tls://{SCHEDULER}", security=member_of(plane, "fixed"), timeout=240) as client:
        assert client.run_on_scheduler(os.getenv, "HOME") == "/var/tmp"
    stranger = Security.temporary()
    stranger.tls_ca_file = key["ca.crt"]
    for protocol, security in [("tls", stranger), ("tcp", None)]:
        with pytest.raises(OSError, match=r"Timed out|closed|reset|SSL"):
            Client(f"{protocol}://{SCHEDULER}", security=security, timeout=1)
    with httpx.Client(base_url="http://127.0.0.1:8787", trust_env=False, timeout=60) as web:
        assert [web.get(page).status_code for page in ("/health", "/api/v1/get_workers")] == [200, 404]


def test_a_standing_cluster_is_set_up_as_asked_and_follows_its_load(plane, install):
    def surroundings(dask_worker):
        blas = {pool["num_threads"] for pool in threadpool_info()}
        spill = Path(dask_worker.local_directory)
        assert "MALLOC_TRIM_THRESHOLD_" not in os.environ
        return os.environ["ACCESS_KEY"], blas, spill.is_relative_to("/var/tmp")

    def once_released(block):
        Event("release").wait()
        return block

    plane.run("kubectl", "create", "secret", "generic", "store", "--from-literal=ACCESS_KEY=made-up")
    sizes = {"worker": {"cpus": 3, "memoryMiB": 2000}}
    scaling = {"workers": {"count": 1, "maximum": 2}, "tls": {"allowPlainAutoscaler": True}}
    install("standing", secret="store", pods=sizes, **scaling)

    with Client(f"tls://{SCHEDULER}", security=member_of(plane, "standing"), timeout=240) as client:
        client.wait_for_workers(1, timeout=240)
        [(address, worker)] = client.scheduler_info()["workers"].items()
        assert address.startswith("tls://")
        assert worker["nanny"].startswith("tls://")
        assert (worker["nthreads"], worker["memory_limit"]) == (3, 1800 * 2**20)
        [pod] = workers(plane)
        resources = pod["spec"]["containers"][0]["resources"]
        assert resources["requests"] == resources["limits"]
        assert (resources["limits"]["cpu"], resources["limits"]["memory"]) == ("3", "2000Mi")
        assert list(client.run(surroundings).values()) == [("made-up", {1}, True)]
        check_who_is_let_in(plane, "standing")

        # The fit cannot read its rows until the autoscaler has answered it with a second worker.
        rows = da.from_array(X, chunks=(100, -1)).map_blocks(once_released, meta=X[:0, :0])
        with ThreadPoolExecutor(1) as thread:
            fitting = thread.submit(PCA(3).fit, rows)
            try:
                wait_for(lambda: len(client.nthreads()) == 2 or fitting.done(), "a second worker")
            finally:
                Event("release").set()
        np.testing.assert_allclose(fitting.result().components_, PCA(3).fit(X).components_, atol=1e-9)

        wait_for(lambda: len(workers(plane)) == 1, "the idle worker to go")
        # Through the scheduler, which saves its results, and not by deleting any Pod.
        assert "Retired workers" in (plane.folder / "kopf.log").read_text()


def member_of(plane, name):
    files = plane.secret(f"{name}-tls")
    own = {"tls_client_cert": files["tls.crt"], "tls_client_key": files["tls.key"]}
    return Security(require_encryption=True, tls_ca_file=files["ca.crt"], **own)


def check_that_the_key_stays_secret(plane, name):
    key = plane.secret(f"{name}-tls")["tls.key"]
    logs = [log.read_text() for log in plane.folder.glob("*.log")]
    assert any("Registered to" in log and "tls://" in log for log in logs)
    readable = "".join([plane.run("kubectl", "get", "daskjobs,pods,events", "--output=json"), *logs])
    assert key.splitlines()[1] not in readable
    assert b64encode(key.encode()).decode() not in readable


def check_who_is_let_in(plane, name):
    """Nothing enforces the policy here, but the API server can say which Pods its selectors match."""
    [service] = plane.list("services")
    assert service["spec"]["type"] == "ClusterIP"
    [policy] = plane.list("networkpolicies", "networking.k8s.io")
    [rule] = policy["spec"]["ingress"]
    members, clients, operator = rule["from"]

    def matched(peer, **where):
        return [
            pod["metadata"]["name"]
            for pod in plane.list("pods", labels=peer["podSelector"]["matchLabels"], **where)
        ]

    everyone = [pod["metadata"]["name"] for pod in plane.list("pods")]
    assert matched(policy["spec"]) == matched(members) == everyone
    assert clients == {"podSelector": {"matchLabels": {"dml-client": name}}}
    assert operator["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": OPERATOR_NAMESPACE}
    assert len(matched(operator, namespace=OPERATOR_NAMESPACE)) == 1


def render(program, folder, values):
    (folder / "values.yaml").write_text(values)
    command = [program("helm"), "template", "test", CHART, "--values", folder / "values.yaml"]
    environment = {"HOME": str(folder), "KUBECONFIG": str(folder / "none")}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("{scratch: 's3://b/s'}", "image"),
        ("{image: dml}", "Every Pod must see the scratch space"),
        ("{image: dml, volume: {claim: c}, scratch: /data2}", "Every Pod must see the scratch space"),
        ("{image: dml, volume: {claim: c}, workers: {cuont: 3}}", "cuont"),
        ("{image: dml, volume: {claim: c}, workers: {count: 9, maximum: 8}}", "above workers.maximum"),
        ("{image: dml, volume: {claim: c}, workers: {maximum: 8}}", "Set tls.allowPlainAutoscaler"),
        ("{image: dml, volume: {claim: c}, pods: {worker: {memoryMiB: 4Gi}}}", "memoryMiB"),
        # YAML reads the name y as true.
        ("{image: dml, volume: {claim: c}, args: [fit, Ridge, x, y]}", "args"),
    ],
)
def test_bad_values_are_refused(program, tmp_path, values, message):
    rendered = render(program, tmp_path, values)
    assert rendered.returncode != 0
    assert message in rendered.stderr


def test_the_manuals_values_make_a_job_without_a_volume(program, plane, tmp_path):
    values = (ROOT / "docs/kubernetes.md").read_text().split("```yaml\n")[1].split("```")[0]
    manifests = render(program, tmp_path, values).stdout
    (tmp_path / "job.yaml").write_text(manifests)
    plane.run("kubectl", "create", "--dry-run=server", "--validate=strict", "-f", tmp_path / "job.yaml")
    [job] = [each for each in yaml.safe_load_all(manifests) if each["kind"] == "DaskJob"]
    assert [volume["name"] for volume in job["spec"]["job"]["spec"]["volumes"]] == ["spill", "tls"]


def test_a_secret_of_the_users_own_replaces_the_charts(program, tmp_path):
    rendered = render(program, tmp_path, "{image: dml, volume: {claim: c}, tls: {secret: mine}}").stdout
    manifests = {each["kind"]: each for each in yaml.safe_load_all(rendered)}
    assert manifests.keys() == {"DaskCluster", "NetworkPolicy"}
    for role in manifests["DaskCluster"]["spec"].values():
        assert {"name": "tls", "secret": {"secretName": "mine"}} in role["spec"]["volumes"]
