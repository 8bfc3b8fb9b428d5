"""Ten ways for a Job to fail on a real kubelet."""

from typing import NamedTuple

from cluster import IMAGE, RUN_OUT_OF_MEMORY, create, get, job, kubectl, until


class Case(NamedTuple):
    spec: dict
    # The class and the reason that Muster should find.
    cause: str
    # What Muster's message should say.
    described: str
    # A line of the log that Muster should keep.
    logged: str = ""
    # True if the Job waits for ever, until it is given a deadline.
    waits: bool = False


def changed(script, container=None, **pod):
    spec = job(script)
    spec["template"]["spec"].update(pod)
    spec["template"]["spec"]["containers"][0].update(container or {})
    return spec


def mounting(**source):
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    return changed("", mounts, volumes=[{"name": "data", **source}])


FETCH = {"name": "fetch", "image": IMAGE, "command": ["sh", "-c", "echo fatal: no such repository; exit 128"]}
PROBE = {"exec": {"command": ["sh", "-c", "echo the queue is stuck; exit 1"]}, "periodSeconds": 1, "timeoutSeconds": 30}
KEY = {"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "absent"}}}

CASES = {
    "stderr": Case(
        job("seq 3000; echo error: undefined symbol frob >&2; sleep 1; seq 3000; exit 1"),
        "WORKLOAD NonZeroExit",
        "exited with code 1",
        "error: undefined symbol frob",
    ),
    "init": Case(
        changed("", initContainers=[FETCH]),
        "WORKLOAD NonZeroExit",
        "fetch exited with code 128",
        "fatal: no such repository",
    ),
    "oom": Case(
        job(f"echo loading the index; {RUN_OUT_OF_MEMORY}"),
        "WORKLOAD OOMKilled",
        "OOMKilled at its memory limit of 32Mi",
        "loading the index",
    ),
    "liveness": Case(
        changed("echo taking work; sleep 999", {"livenessProbe": PROBE}),
        "WORKLOAD LivenessProbeFailed",
        "the queue is stuck",
        "taking work",
    ),
    "secret": Case(
        mounting(secret={"secretName": "absent"}), "CONFIGURATION FailedMount", 'secret "absent" not found', waits=True
    ),
    "key": Case(
        changed("", {"env": [KEY]}), "CONFIGURATION CreateContainerConfigError", "couldn't find key absent", waits=True
    ),
    "image": Case(job("", "localhost:1/missing"), "CONFIGURATION ImagePullBackOff", "failed to pull", waits=True),
    "claim": Case(
        mounting(persistentVolumeClaim={"claimName": "unbound"}),
        "CONFIGURATION Unschedulable",
        'storageclass.storage.k8s.io "absent" not found',
        waits=True,
    ),
    "deadline": Case(
        job("echo waiting for the lock; sleep 999"),
        "WORKLOAD DeadlineExceeded",
        "its deadline of 1s",
        "waiting for the lock",
        waits=True,
    ),
    "drain": Case(
        job("echo halfway through; sleep 999"),
        "INFRASTRUCTURE EvictionByEvictionAPI",
        "Eviction API: evicting",
        "halfway through",
    ),
}


def play(namespace):
    """Runs every case until it has failed, and deletes its Job and pod."""
    kubectl(f"create namespace {namespace}")
    create(namespace, "v1", "ConfigMap", "settings", data={"other": ""})
    claim = {"storageClassName": "absent", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1}}}
    create(namespace, "v1", "PersistentVolumeClaim", "unbound", spec=claim)
    for name, case in CASES.items():
        create(namespace, "batch/v1", "Job", name, spec=case.spec)

    def is_shown_by_kubectl(name):
        case = CASES[name]
        if case.logged:
            return case.logged in kubectl(f"logs --namespace={namespace} job/{name} --all-containers --ignore-errors")
        described = kubectl(f"describe --namespace={namespace} pods --selector=job-name={name}")
        return case.described in described + (
            kubectl(f"describe --namespace={namespace} pvc") if name == "claim" else ""
        )

    for name, case in CASES.items():
        if name != "init":
            until(lambda name=name: is_shown_by_kubectl(name))
        if case.waits:
            kubectl(f"patch --namespace={namespace} job {name} --patch", '{"spec": {"activeDeadlineSeconds": 1}}')
    (node,) = [found["metadata"]["name"] for found in get("nodes")["items"]]
    try:
        kubectl(f"drain {node} --pod-selector=job-name=drain")
    finally:
        kubectl(f"uncordon {node}")
    kubectl(f"wait --namespace={namespace} jobs --all --for=condition=Failed --timeout=3m")
    kubectl(f"delete --namespace={namespace} jobs --all")
    until(lambda: not get(f"--namespace={namespace} pods")["items"])
