"""A namespace with one or more of every kind of record that release 0.1.0 has."""

import json
from datetime import datetime

from cluster import RUN_UNTIL_TOLD, create, get, job, kubectl, pod, token, until

METAL3 = "metal3.io/v1alpha1"
CLUSTER_API = "cluster.x-k8s.io/v1beta1"
# Each list method, and the field of its answer that has the records.
LISTS = {
    "BuildTracker/ListBuilds": "builds",
    "BuildTracker/ListBuildDefinitions": "buildDefinitions",
    "WorkerRegistry/ListWorkers": "workers",
    "WorkerRegistry/ListWorkerPools": "workerPools",
    "MachineHealth/ListMachines": "machines",
    "MachineHealth/ListHosts": "hosts",
    "MachineHealth/ListMachineSets": "machineSets",
    "MachineHealth/ListMachineHealthPolicies": "machineHealthPolicies",
    "MachineHealth/ListFleetStatuses": "fleetStatuses",
}


def add_crd(api_version, kind):
    """Adds a CRD that accepts any fields. Its status is an ordinary field, so an object can be created with one."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    create("default", "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    until(lambda: get(f"{plural}.{group}"))


def add_machine_crds():
    add_crd(METAL3, "BareMetalHost")
    add_crd(CLUSTER_API, "Machine")
    add_crd(CLUSTER_API, "MachineSet")


class Workload:
    """The records of one namespace, in which the release manages builds, pools and hosts."""

    def __init__(self, release, namespace):
        self.release, self.namespace = release, namespace
        kubectl(f"create serviceaccount --namespace={namespace} owner")
        for role in [f"{release.name}-operator", "cluster-admin"]:
            kubectl(f"create rolebinding -n {namespace} {role} --clusterrole={role} --serviceaccount={namespace}:owner")
        self.owner = token(namespace, "owner")

    def fill(self):
        """Makes the records. The managed build of the definition `running` is left running."""
        add_crd(CLUSTER_API, "MachineHealthCheck")
        self.add_builds()
        self.add_pool()
        self.add_tracked_machine()
        self.add_managed_machine()
        self.add_coverage_gap()

    def change(self, method, **request):
        return until(lambda: self.release.call(method, self.owner, **request))

    def wait_for(self, method, condition, count=1):
        def matching():
            records = self.release.call(method, namespace=self.namespace, filter=condition)[LISTS[method]]
            return records if len(records) == count else None

        return until(matching)

    def define(self, name, script="true"):
        definition = {"namespace": self.namespace, "name": name, "job_template": {"spec": job(script)}}
        self.change("BuildTracker/CreateBuildDefinition", build_definition=definition, request_id=name)

    def build(self, series, condition):
        return self.release.build(self.namespace, f"series = {series} AND details_pending = false AND {condition}")

    def add_builds(self):
        for name, script in {"passes": "true", "fails": "exit 3", "deleted": "exit 4"}.items():
            metadata = {"name": name, "labels": {"muster.dev/series": name}}
            create(self.namespace, "batch/v1", "Job", name, metadata=metadata, spec=job(script))
        self.define("built")
        self.define("broken", "exit 5")
        self.define("running", RUN_UNTIL_TOLD)
        for series in ["passes", "fails", "deleted", "built", "broken"]:
            self.build(series, "end_time:*")
        self.build("running", "phase = RUNNING")
        kubectl(f"delete job --namespace={self.namespace} deleted")

    def add_pool(self):
        template = {"metadata": {"labels": {"app": "pool"}}, **pod("sleep 9999")}
        spec = {"selector": {"matchLabels": {"app": "pool"}}, "template": template}
        create(self.namespace, "apps/v1", "Deployment", "pool", spec=spec)
        (first,) = self.wait_for("WorkerRegistry/ListWorkers", "phase = READY")
        pool = {"namespace": self.namespace, "name": "pool", "managed": True, "desired": 2}
        self.change("WorkerRegistry/UpdateWorkerPool", worker_pool=pool)
        self.wait_for("WorkerRegistry/ListWorkers", "phase = READY", 2)
        kubectl(f"delete pod --namespace={self.namespace} {first['pod']['name']}")
        self.wait_for("WorkerRegistry/ListWorkers", "phase = STOPPED")
        self.wait_for("WorkerRegistry/ListWorkers", "phase = READY", 2)

    def add_tracked_machine(self):
        selector = {"matchLabels": {"set": "edge"}}
        spec = {"clusterName": "edge", "replicas": 1, "selector": selector}
        create(self.namespace, CLUSTER_API, "MachineSet", "edge", spec=spec)
        uid = get(f"--namespace={self.namespace} machinesets.cluster.x-k8s.io edge")["metadata"]["uid"]
        owner = {"apiVersion": CLUSTER_API, "kind": "MachineSet", "name": "edge", "uid": uid, "controller": True}
        metadata = {"name": "edge-1", "labels": selector["matchLabels"], "ownerReferences": [owner]}
        status = {"phase": "Failed", "failureReason": "CreateError", "failureMessage": "the quota is used up"}
        fields = {"metadata": metadata, "spec": {"clusterName": "edge"}, "status": status}
        create(self.namespace, CLUSTER_API, "Machine", "edge-1", **fields)
        self.wait_for("MachineHealth/ListMachines", "phase = FAILED")

    def add_managed_machine(self):
        # No Node will join, and the machine must not time out while the test runs.
        policy = {"namespace": self.namespace, "name": "patient", "startup_timeout": "86400s"}
        self.change("MachineHealth/CreateMachineHealthPolicy", machine_health_policy=policy, request_id="patient")
        status = {"provisioning": {"state": "available"}, "operationalStatus": "OK"}
        create(self.namespace, METAL3, "BareMetalHost", "host-1", spec={"online": False}, status=status)
        template = {"image": {"url": "oci://images.example/os"}}
        machine_set = {"namespace": self.namespace, "name": "metal", "replicas": 1, "template": template}
        self.change("MachineHealth/CreateMachineSet", machine_set=machine_set, request_id="metal")
        until(lambda: self.host()["spec"]["image"])
        provisioned = json.dumps({"status": {"provisioning": {"state": "provisioned"}, "poweredOn": True}})
        kubectl(f"patch baremetalhost host-1 --namespace={self.namespace} --type=merge --patch", provisioned)
        self.wait_for("MachineHealth/ListMachines", "managed = true AND phase = PROVISIONED")

    def add_coverage_gap(self):
        """Removing a CRD that Muster watches leaves a gap."""
        spec = {"clusterName": "edge", "selector": {"matchLabels": {"set": "none"}}}
        create(self.namespace, CLUSTER_API, "MachineHealthCheck", "edge", spec=spec)
        self.wait_for("MachineHealth/ListMachineHealthPolicies", "managed = false")
        kubectl("delete crd machinehealthchecks.cluster.x-k8s.io")
        until(lambda: self.release.sql("SELECT kind FROM coverage_gaps WHERE end_time IS NOT NULL"))

    def host(self):
        return get(f"--namespace={self.namespace} baremetalhost host-1")

    def records(self):
        """The records of this namespace and of none, by their list method and uid, once all services have caught up."""
        now = json.loads(self.release.sql("SELECT to_json(now())"))
        return {
            (method, record["uid"]): record
            for method, field in LISTS.items()
            for record in until(lambda method=method: self.list_since(method, now))[field]
            if record.get("namespace", "") in (self.namespace, "")
        }

    def list_since(self, method, time):
        answer = self.release.call(method, page_size=1000)
        is_fresh = datetime.fromisoformat(answer["freshness"]["confirmedThrough"]) > datetime.fromisoformat(time)
        return answer if is_fresh else None

    def history(self):
        """The rows of the SQL views of transitions and coverage gaps."""
        transitions = f"SELECT to_jsonb(t) FROM transitions t WHERE namespace = '{self.namespace}';"
        return set(self.release.sql(f"{transitions} SELECT to_jsonb(g) FROM coverage_gaps g").splitlines())

    def pods_ever_run(self):
        """The names of all the pods that this namespace has had, from the scheduler's Events."""
        events = get(f"--namespace={self.namespace} events --field-selector=reason=Scheduled")["items"]
        return sorted(event["involvedObject"]["name"] for event in events)
