"""Rollouts that go wrong, and one that is only slow, with what `muster wait rollout` should say of each."""

import json
import subprocess
import time
from typing import NamedTuple

from cluster import ROOT, create, kubectl, pod


class Case(NamedTuple):
    change: dict
    exit_code: int
    says: str
    # The Deployment's progressDeadlineSeconds.
    deadline: int = 600


def probe(command, **timing):
    return {"readinessProbe": {"exec": {"command": ["sh", "-c", command]}, "periodSeconds": 2, **timing}}


CASES = {
    "command": Case({"command": ["no-such-program"]}, 3, '"no-such-program": executable file not found'),
    "exit": Case({"command": ["sh", "-c", "exit 7"]}, 3, "exited with code 7"),
    "image": Case({"image": "localhost:1/missing"}, 3, "to localhost:1/missing. The container main cannot start"),
    "probe": Case(probe("echo HTTP 404; exit 1", timeoutSeconds=30), 3, "fails its readiness probe: HTTP 404", 20),
    "quota": Case({"env": [{"name": "A", "value": "b"}]}, 3, "exceeded quota", 20),
    "slow": Case(probe("true", initialDelaySeconds=12, timeoutSeconds=30), 0, "All its pods became available."),
}


def wait(name):
    """Starts `muster wait rollout`. Each case has a namespace of its own."""
    words = [ROOT / "target/debug/muster", "wait", "rollout", f"roll-{name}/web", "--quiet", "--timeout=4m"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def play():
    """Makes every change at once. Returns the exit code, the output and the seconds of each wait."""
    labels = {"app": "web"}
    for name in CASES:
        kubectl(f"create namespace roll-{name}")
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, **pod("sleep 999")}}
        create(f"roll-{name}", "apps/v1", "Deployment", "web", spec=spec)
    for name in CASES:
        kubectl(f"rollout status --namespace=roll-{name} deployment/web --timeout=3m")
    create("roll-quota", "v1", "ResourceQuota", "one", spec={"hard": {"pods": "1"}})
    kubectl("wait --namespace=roll-quota resourcequota/one --for=jsonpath={.status.used.pods}=1")

    waits, results = {}, {}
    for name, case in CASES.items():
        template = {"spec": {"containers": [{"name": "main", **case.change}]}}
        patch = {"spec": {"progressDeadlineSeconds": case.deadline, "template": template}}
        kubectl(f"patch --namespace=roll-{name} deployment web --patch", json.dumps(patch))
        waits[name] = (wait(name), time.monotonic())
    while len(results) < len(waits):
        for name, (process, began) in waits.items():
            if name not in results and process.poll() is not None:
                results[name] = (
                    process.returncode,
                    " ".join(process.communicate()[0].split()),
                    time.monotonic() - began,
                )
        time.sleep(0.2)
    kubectl("delete namespace --wait=false", *(f"roll-{name}" for name in CASES))
    return results
