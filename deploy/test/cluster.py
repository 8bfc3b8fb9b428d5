"""Driving kubectl, helm and grpcurl, as a user would."""

import base64
import json
import re
import subprocess
import sys
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/helm/muster"
IMAGE = "localhost/busybox:test"
PATIENCE = 180  # Seconds. Only a test that fails waits this long.
PORTS = {
    "WorkerRegistry": ("worker-registry", 7401),
    "BuildTracker": ("build-tracker", 7402),
    "MachineHealth": ("machine-health", 7403),
    "Findings": ("findings", 7404),
}


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE, check=False)
    if done.returncode:
        raise subprocess.SubprocessError(f"{command[0]} failed: {done.stderr}{done.stdout}")
    return done.stdout


def until(look):
    """Looks until that gives something true, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if seen := look():
                return seen
        except (subprocess.SubprocessError, LookupError) as error:
            seen = error
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting; last saw {seen!r}")
        time.sleep(0.5)


def kubectl(words, *more, stdin=None):
    return run("kubectl", *words.split(), *more, stdin=stdin)


def get(words):
    return json.loads(kubectl(f"get --output=json {words}"))


def create(namespace, api_version, kind, name, **fields):
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
    kubectl(f"create --namespace={namespace} --filename=-", stdin=json.dumps(manifest))


def helm(verb, name, *words):
    run("helm", verb, name, *words, f"--namespace={name}", "--wait", "--timeout=5m")


def shell_blocks(page, heading):
    """The blocks of shell commands in one section of a page, and in its subsections."""
    level = heading.split()[0]
    section = (ROOT / page).read_text().split(f"\n{heading}\n")[1].split(f"\n{level} ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def add_storage(volumes=1):
    """Adds what a real cluster would bring: a default class of storage, with volumes to give."""
    storage = {"provisioner": "kubernetes.io/no-provisioner"}
    create("default", "storage.k8s.io/v1", "StorageClass", "local", **storage)
    kubectl("annotate storageclass local storageclass.kubernetes.io/is-default-class=true")
    here = {
        "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}]}
    }
    volume = {"storageClassName": "local", "capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"]}
    for number in range(volumes):
        (disk := Path(f"disk-{number}").resolve()).mkdir()
        spec = {**volume, "local": {"path": str(disk)}, "nodeAffinity": here}
        create("default", "v1", "PersistentVolume", disk.name, spec=spec)


def restricted_namespace(name):
    kubectl(f"create namespace {name}")
    kubectl(f"label namespace {name} pod-security.kubernetes.io/enforce=restricted")


def own_pods(name):
    pods = get(f"--namespace={name} pods --selector=app.kubernetes.io/name=muster")["items"]
    return [found for found in pods if found["status"]["phase"] != "Succeeded"]


def restarts(name):
    statuses = (
        status
        for found in own_pods(name)
        for key in ("initContainerStatuses", "containerStatuses")
        for status in found["status"].get(key, [])
    )
    return sum(status["restartCount"] for status in statuses)


def muster(words):
    """Runs the muster command as the cluster's administrator."""
    return run(ROOT / "target/debug/muster", *words.split())


# containerd can miss an OOM kill that comes just after a container's start or just before its exit, and then reports
# a plain exit with 137. So the shell pauses on both sides of it.
RUN_OUT_OF_MEMORY = "sleep 1; dd if=/dev/zero of=/dev/null bs=200M; sleep 2; exit 137"

# A script that runs until `finish` is called for its Job.
RUN_UNTIL_TOLD = "until [ -e /dev/shm/done ]; do sleep 1; done"


def finish(namespace, job_name):
    kubectl(f"exec --namespace={namespace} job/{job_name} -- sh -c", ": >/dev/shm/done")


def pod(script, image=IMAGE, **spec):
    container = {
        "name": "main",
        "image": image,
        "command": ["sh", "-c", script],
        "resources": {"limits": {"memory": "32Mi"}},
    }
    return {"spec": {"containers": [container], "terminationGracePeriodSeconds": 1, **spec}}


def job(script, image=IMAGE):
    return {"backoffLimit": 0, "template": pod(script, image, restartPolicy="Never")}


def token(namespace, account, *more):
    return kubectl(f"create token --namespace={namespace} --audience=muster.dev {account}", *more).strip()


class Release:
    """An installed Muster, reached at its Services' addresses with TLS."""

    def __init__(self, name):
        self.name = name
        self.authority = Path(f"{name}-authority.crt")
        self.authority.write_bytes(
            base64.b64decode(until(lambda: get(f"--namespace={name} secret {name}-tls")["data"]["ca.crt"]))
        )
        self.addresses = {
            found["metadata"]["name"]: found["spec"]["clusterIP"]
            for found in get(f"--namespace={name} services")["items"]
        }
        self.viewer = token(name, f"{name}-viewer")

    def command(self, service, bearer, request, *words):
        component, port = PORTS[service]
        host = f"{self.name}-{component}"
        header = ["-H", f"authorization: Bearer {bearer}"] if bearer else []
        options = ["-cacert", self.authority, "-authority", f"{host}.{self.name}.svc", "-connect-timeout", "3", *header]
        return ["grpcurl", *options, "-d", json.dumps(request), f"{self.addresses[host]}:{port}", *words]

    def call(self, method, bearer=None, **request):
        bearer = self.viewer if bearer is None else bearer
        return json.loads(run(*self.command(method.split("/")[0], bearer, request, f"muster.v1.{method}")))

    def refusal(self, method, bearer=None, **request):
        """What grpcurl says of a call that fails. Empty if it does not."""
        try:
            self.call(method, bearer, **request)
        except subprocess.SubprocessError as error:
            return str(error)
        return ""

    def build(self, namespace, condition):
        def matching(condition):
            return self.call("BuildTracker/ListBuilds", namespace=namespace, filter=condition)

        try:
            return until(lambda: matching(condition)["builds"][0])
        except AssertionError as error:
            seen = [(build["name"], build["phase"], build["message"]) for build in matching("").get("builds", [])]
            raise AssertionError(f"no build matches {condition}; there are {seen}") from error

    def sql(self, statements):
        psql = f"exec --namespace={self.name} --stdin {self.name}-postgres-0 --container=postgres -- psql -U postgres -Atq -v ON_ERROR_STOP=1 muster"
        return kubectl(psql, stdin=statements).strip()


class NodeTest(unittest.TestCase):
    """Tests on the node. A failure shows the cluster's pods and Events, and the end of Muster's logs."""

    def run(self, result=None):
        result = super().run(result)
        if not result.wasSuccessful():
            report = "kubectl get pods,events -A | tail -70; tail -qn 8 pod-logs/{muster,small}*/*/*.log | cut -c -400"
            subprocess.run(["bash", "-c", report], stdout=sys.stderr, check=False)
        return result
