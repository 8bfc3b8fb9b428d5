"""The chart on a real node. The tests run in order, and each goes on from where the last one stopped."""

import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import causes
import rollouts
from churn import Churn
from cluster import (
    CHART,
    PORTS,
    ROOT,
    RUN_OUT_OF_MEMORY,
    NodeTest,
    Release,
    add_storage,
    create,
    get,
    helm,
    job,
    kubectl,
    muster,
    own_pods,
    pod,
    restarts,
    restricted_namespace,
    run,
    shell_blocks,
    token,
    until,
)


def account(name, *roles):
    kubectl(f"create serviceaccount --namespace=ci {name}")
    for role in roles:
        kubectl(f"create rolebinding --namespace=ci {name}-{role} --clusterrole={role} --serviceaccount=ci:{name}")
    return token("ci", name)


def run_notes(name):
    notes = run("helm", "get", "notes", name, f"--namespace={name}")
    commands = "\n".join(line for line in notes.splitlines() if line.startswith("  "))
    return json.loads(run("bash", "-ec", f"trap 'kill $!' EXIT\n{commands}"))


class Install(NodeTest):
    muster = None

    @classmethod
    def setUpClass(cls):
        add_storage()
        restricted_namespace("muster")
        kubectl("create namespace ci")

    def test_01_default_install_on_an_empty_database_works(self):
        helm("install", "muster", CHART)
        Install.muster = Release("muster")
        run("helm", "test", "muster", "--namespace=muster")
        self.assertFalse(run_notes("muster")["freshness"].get("stale"))
        self.assertEqual(
            [machine["health"] for machine in self.muster.call("MachineHealth/ListMachines")["machines"]], ["HEALTHY"]
        )
        self.assertEqual((len(own_pods("muster")), restarts("muster")), (8, 0))
        encrypted = "SELECT DISTINCT usename, ssl FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE application_name = 'muster'"
        self.assertEqual(self.muster.sql(encrypted), "muster|t")

    def test_02_real_jobs_are_explained(self):
        cases = {
            "passes": (job("sleep 1"), "phase = SUCCEEDED", "is SUCCEEDED"),
            "greedy": (
                job(RUN_OUT_OF_MEMORY),
                "failure_reason = OOMKilled",
                "OOMKilled at its memory limit of 32Mi",
            ),
            "imageless": (
                job("", "localhost:1/missing"),
                "phase = PENDING AND reason = ImagePullBackOff",
                "localhost:1/missing",
            ),
        }
        for name, (spec, _, _) in cases.items():
            create("ci", "batch/v1", "Job", name, spec=spec)
        for name, (_, condition, words) in cases.items():
            build = self.muster.build("ci", f"name = {name} AND {condition}")
            self.assertIn(
                words, self.muster.call("BuildTracker/ExplainBuild", uid=build["uid"])["explanation"]["summary"]
            )
        kubectl("delete job --namespace=ci imageless")

    def test_02a_real_jobs_keep_their_cause_when_kubernetes_clears_their_pods_away(self):
        kubectl("create namespace causes")
        # Shard 2 is created when shard 0 has succeeded, which is just after shard 1 has exited.
        script = "case $JOB_COMPLETION_INDEX in 0) exit 0;; 1) sleep 1; exit 3;; *) sleep 999;; esac"
        shards = {**job(script), "completionMode": "Indexed", "completions": 4, "parallelism": 2}
        names = [f"shards-{number}" for number in range(3)]
        for name in names:
            create("causes", "batch/v1", "Job", name, spec=shards)
        for name in names:
            build = self.muster.build("causes", f"name = {name} AND phase = FAILED AND details_pending = false")
            self.assertEqual((build["failureClass"], build["failureReason"]), ("WORKLOAD", "NonZeroExit"), build)
            self.assertIn(f"exited with code 3, in the pod {name}-1-", build["message"])
            steps = self.muster.call("BuildTracker/ExplainBuild", uid=build["uid"])["explanation"]["transitions"]
            self.assertNotIn("WaitingForPod", [step["reason"] for step in steps[1:]])
            times = [datetime.fromisoformat(step["eventTime"]) for step in steps]
            self.assertEqual(times, sorted(times))

        (node,) = [found["metadata"]["name"] for found in get("nodes")["items"]]
        kubectl(f"cordon {node}")
        try:
            create("causes", "batch/v1", "Job", "nowhere", spec={**job(""), "activeDeadlineSeconds": 3})
            build = self.muster.build("causes", "name = nowhere AND phase = FAILED AND details_pending = false")
        finally:
            kubectl(f"uncordon {node}")
        self.assertEqual((build["failureClass"], build["failureReason"]), ("INFRASTRUCTURE", "Unschedulable"), build)
        kubectl("delete namespace causes --wait=false")

    def test_02aa_what_describe_and_logs_showed_is_known_after_job_and_pod_are_deleted(self):
        causes.play("gone")
        for name, case in causes.CASES.items():
            with self.subTest(name):
                build = self.muster.build("gone", f"name = {name} AND phase = FAILED AND details_pending = false")
                self.assertEqual(f"{build['failureClass']} {build['failureReason']}", case.cause, build)
                self.assertIn(case.described, build["message"])
                steps = self.muster.call("BuildTracker/ExplainBuild", uid=build["uid"])["explanation"]["transitions"]
                self.assertNotIn("WaitingForPod", [step["reason"] for step in steps[1:]])
                if case.logged:
                    self.assertIn(case.logged, until(lambda name=name: muster(f"logs build gone/{name}")))
                    self.assertIn(case.logged, muster(f"explain build gone/{name}"))
                    viewers = self.muster.call("BuildTracker/ExplainBuild", uid=build["uid"])
                    self.assertNotIn(case.logged, json.dumps(viewers))
                    self.assertIn(
                        "may not get pods/log", self.muster.refusal("BuildTracker/GetBuildLog", uid=build["uid"])
                    )
        kubectl("delete namespace gone --wait=false")

    def test_02ab_wait_rollout_names_the_change_and_the_cause_and_passes_a_slow_one(self):
        for name, (exit_code, said, seconds) in rollouts.play().items():
            print(f"{name}: {seconds:.0f} s: {said}", file=sys.stderr)
            with self.subTest(name):
                case = rollouts.CASES[name]
                self.assertEqual(exit_code, case.exit_code, said)
                self.assertIn(case.says, said)
                self.assertEqual("ProgressDeadlineExceeded" in said, case.deadline < 600, said)

    def test_02b_the_muster_command_finds_the_install_through_the_kubeconfig(self):
        def ask(words, user=None):
            config = json.loads(kubectl("config view --raw --flatten --output=json"))
            config["users"][0]["user"] = user or config["users"][0]["user"]
            (path := Path("caller.json")).write_text(json.dumps(config))
            return run(ROOT / "target/debug/muster", *words.split(), f"--kubeconfig={path}")

        self.assertIn("build ci/greedy is FAILED", ask("status -n ci"))
        self.assertIn("Effects were not paused", ask("store resume"))

        create("ci", "batch/v1", "Job", "slow", spec=job("sleep 15"))
        waiting = [ROOT / "target/debug/muster", "wait", "build", "ci/slow", "--timeout=3m"]
        with subprocess.Popen(waiting, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as wait:
            self.assertTrue(any("RUNNING" in line for line in wait.stderr))
            kubectl("delete pod --namespace=muster --selector=app.kubernetes.io/component=build-tracker")
            self.assertIn("SUCCEEDED", wait.communicate()[0])
        until(lambda: not self.muster.refusal("BuildTracker/ListBuilds"))

        account("reader", "muster-viewer")
        reader = {"token": kubectl("create token -n ci reader").strip()}
        with self.assertRaisesRegex(subprocess.SubprocessError, "muster-connect"):
            ask("get builds -n ci", reader)
        kubectl("create rolebinding -n muster reader --role=muster-connect --serviceaccount=ci:reader")
        self.assertIn("OOMKilled", until(lambda: ask("explain build greedy -n ci", reader)))
        for words, refusal in [("get builds -A", "may not list"), ("store resume", "right to exec")]:
            with self.assertRaisesRegex(subprocess.SubprocessError, refusal):
                ask(words, reader)

        # Like one with only a client certificate, a context that impersonates has no token of its own to show.
        tokenless = {**json.loads(kubectl("config view --raw --output=json"))["users"][0]["user"], "as": "guest"}
        kubectl("create rolebinding -n muster guest --role=muster-connect-as-viewer --user=guest")
        self.assertIn("SUCCEEDED", until(lambda: ask("wait build passes -n ci", tokenless)))
        with self.assertRaisesRegex(subprocess.SubprocessError, "muster-viewer may not cancel"):
            ask("cancel passes -n ci", tokenless)

    def test_02c_the_pages_open_through_the_gateway_and_through_the_muster_command(self):
        Path("ca.crt").write_bytes(base64.b64decode(get("--namespace=muster secret muster-tls")["data"]["ca.crt"]))
        address = get("--namespace=muster service muster-gateway")["spec"]["clusterIP"]
        host = "muster-gateway.muster.svc:7480"
        curl = ["curl", "--silent", "--noproxy", "*", "--cacert", "ca.crt", "--resolve", f"{host}:{address}"]
        reader = f"authorization: Bearer {token('ci', 'reader')}"
        self.assertIn("UNAUTHENTICATED", run(*curl, f"https://{host}/v1/builds"))
        self.assertIn("OOMKilled", run(*curl, "--header", reader, "--location", f"https://{host}/"))

        command = [ROOT / "target/debug/muster", "ui", "--no-browser", "/builds?name=greedy"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
            try:
                link = ui.stdout.readline().strip()
                page = run("curl", "--silent", "--noproxy", "*", "--location", "--cookie", "", link)
            finally:
                ui.terminate()
        self.assertIn("OOMKilled", page)

    def test_03_callers_without_rights_are_refused_and_by_default_nothing_is_managed(self):
        self.assertIn("Unauthenticated", self.muster.refusal("BuildTracker/ListBuilds", ""))
        self.assertIn(
            "PermissionDenied", self.muster.refusal("BuildTracker/ListBuilds", account("stranger"), namespace="ci")
        )
        self.assertIn(
            "PermissionDenied", self.muster.refusal("BuildTracker/CancelBuild", namespace="ci", name="passes")
        )

        kubectl("create clusterrolebinding boss --clusterrole=muster-operator --serviceaccount=ci:boss")
        boss = account("boss")
        self.assertIn(
            "NOT_MANAGED", self.muster.refusal("BuildTracker/CancelBuild", boss, namespace="ci", name="passes")
        )
        denied = []
        for service in PORTS:
            for method in run(*self.muster.command(service, boss, {}, "list", f"muster.v1.{service}")).split():
                name = method.rsplit(".", 1)[1]
                if "PermissionDenied" in self.muster.refusal(
                    f"{service}/{name}", boss, **({"filter": "?"} if "Watch" in name else {})
                ):
                    denied.append(name)
        self.assertEqual(denied, ["HeartbeatWorker", "HeartbeatWorkers", "RegisterWorker"])

    def test_04_managed_build_and_pool_work_under_the_charts_own_rights(self):
        managed = "manage.namespaces={ci},manage.retryNamespaces={again}"
        # This is the findings pod's own port for probes, which refuses a notice.
        told = "notify.webhookUrl=http://127.0.0.1:7415/livez,services.findings.env.MUSTER_NOTIFY_DELAY=2s"
        kubectl("create namespace again")
        helm("upgrade", "muster", CHART, "--set=replicas=2", f"--set={managed},{told}")
        until(lambda: len(own_pods("muster")) == 15)
        clerk, editor = account("clerk", "muster-operator"), account("editor", "muster-operator", "edit")
        definition = {"namespace": "ci", "name": "app", "job_template": {"spec": job("sleep 1")}}
        self.assertIn(
            "may not create jobs.batch in ci",
            self.muster.refusal("BuildTracker/CreateBuildDefinition", clerk, build_definition=definition),
        )
        self.muster.call("BuildTracker/CreateBuildDefinition", editor, build_definition=definition)
        self.muster.build("ci", "managed = true AND phase = SUCCEEDED")

        template = {"metadata": {"labels": {"app": "pool"}}, **pod("sleep 9999", serviceAccountName="worker")}
        account("worker", "muster-worker")
        create(
            "ci",
            "apps/v1",
            "Deployment",
            "pool",
            spec={"selector": {"matchLabels": {"app": "pool"}}, "template": template},
        )

        def ready(count):
            workers = self.muster.call("WorkerRegistry/ListWorkers", namespace="ci", filter="phase = READY")["workers"]
            return workers if len(workers) == count else None

        def scale(desired):
            pool = {"namespace": "ci", "name": "pool", "managed": True, "desired": desired}
            self.muster.call("WorkerRegistry/UpdateWorkerPool", editor, worker_pool=pool)
            until(lambda: len(get("--namespace=ci pods --selector=app=pool")["items"]) == desired)
            return until(lambda: ready(desired))

        until(lambda: ready(1))
        scale(3)
        (worker,) = scale(1)
        own = token("ci", "worker", "--bound-object-kind=Pod", f"--bound-object-name={worker['pod']['name']}")
        self.assertEqual(
            self.muster.call("WorkerRegistry/RegisterWorker", own, pool="pool")["worker"]["uid"], worker["uid"]
        )

    def test_04a_real_evictions_are_one_finding_and_run_again_under_the_charts_own_rights(self):
        names = [f"evicted-{number}" for number in range(3)]
        for name in names:
            metadata = {"name": name, "annotations": {"muster.dev/retry-infrastructure": "1"}}
            create("again", "batch/v1", "Job", name, metadata=metadata, spec=job("sleep 9999"))
        for build in [self.muster.build("again", f"name = {name} AND phase = RUNNING") for name in names]:
            pod_name = build["attempts"][0]["pod"]["name"]
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod_name}}
            kubectl(f"create --raw /api/v1/namespaces/again/pods/{pod_name}/eviction -f -", stdin=json.dumps(eviction))
        for name in names:
            self.muster.build("again", f'name = "{name}-retry-*" AND phase = RUNNING')
        (finding,) = self.muster.call("Findings/ListFindings", namespace="again")["findings"]
        self.assertEqual((finding["subjectKind"], finding["recordCount"]), ("Node", 3))
        self.assertIn(finding["name"], muster(f"explain build again/{names[0]}"))
        tried = until(
            lambda: self.muster.call("Findings/ListNotifications", filter="attempt_count > 0")["notifications"]
        )
        self.assertIn("it answers 4", tried[0]["message"])
        kubectl("delete jobs --all --namespace=again --wait=false")

    def test_05_rolling_upgrade_and_rollback_get_no_record_wrong_and_a_watcher_misses_nothing(self):
        churn = Churn(self.muster, "churn")

        def roll(*command, image):
            helm(*command)
            until(
                lambda: (
                    [found["spec"]["containers"][0]["image"] for found in own_pods("muster")].count(image)
                    == len(own_pods("muster")) - 1
                )
            )

        def there_and_back():
            first = get("--namespace=muster deployment muster-state-store")["spec"]["template"]["spec"]["containers"][
                0
            ]["image"]
            roll("upgrade", "muster", CHART, "--reuse-values", "--set=image.tag=next", image="muster:next")
            # The version that is rolled back from has left a newer schema behind.
            self.muster.sql(
                "INSERT INTO _sqlx_migrations VALUES (9999, 'next', now(), true, '', 0); ALTER TABLE store.entries ADD next int"
            )
            roll("rollback", "muster", image=first)

        churn.during(there_and_back)
        churn.assert_nothing_was_missed(self)
        endings = churn.watcher.endings
        self.assertGreaterEqual(sum("SHUTTING_DOWN" in ending for ending in endings), 2, endings)
        self.assertEqual(restarts("muster"), 0)

    def test_06_backup_and_restore_work_as_the_manual_says(self):
        backup, restore, resume = shell_blocks("docs/install.md", "## Backup and restore")
        editor, template = token("ci", "editor"), {"spec": job("sleep 1")}

        def define(name):
            definition = {"namespace": "ci", "name": name, "job_template": template}
            until(
                lambda: self.muster.call(
                    "BuildTracker/CreateBuildDefinition", editor, build_definition=definition, request_id=name
                )
            )

        before = self.muster.build("churn", "name = long")
        run("bash", "-ec", backup)
        define("forgotten")
        self.muster.build("ci", 'name = "forgotten-*" AND phase = SUCCEEDED')
        run("bash", "-ec", restore.replace("deploy/helm/muster", str(CHART)))
        after = self.muster.build("churn", "name = long")
        self.assertEqual(
            (after["uid"], after["endTime"], after["etag"] == before["etag"]), (before["uid"], before["endTime"], False)
        )
        self.assertIn(
            "NotFound", self.muster.refusal("BuildTracker/GetBuildDefinition", namespace="ci", name="forgotten")
        )
        define("later")
        self.muster.build("ci", 'name = "later-*" AND reconcile_error = "effects are paused*"')
        run("bash", "-ec", resume)
        self.muster.build("ci", 'name = "later-*" AND phase = SUCCEEDED')

    def test_07_scoped_install_on_an_existing_database_outlasts_a_migration_slower_than_its_probes(self):
        self.muster.sql("""
            CREATE ROLE small LOGIN PASSWORD 'one'; CREATE ROLE small_owner LOGIN PASSWORD 'two';
            CREATE DATABASE small OWNER small_owner;
            \\connect small
            CREATE TABLE go (); GRANT SELECT ON go TO PUBLIC;
            CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS
                'BEGIN WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.2); END LOOP; END';
            CREATE EVENT TRIGGER hold ON ddl_command_start WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION hold();
        """)
        restricted_namespace("small")
        authority = base64.b64decode(get("--namespace=muster secret muster-postgres")["data"]["ca.crt"]).decode()
        server = "muster-postgres.muster.svc/small"
        create(
            "small",
            "v1",
            "Secret",
            "db",
            stringData={
                "url": f"postgres://small:one@{server}",
                "owner": f"postgres://small_owner:two@{server}",
                "ca.crt": authority,
            },
        )
        values = "fullnameOverride=small,watch.namespaceScoped=true,watch.namespaces={ci},pod.securityContext.runAsUser=1000680000"
        database = "database.existingSecret=db,database.migrationUrlKey=owner,database.caSecret=db"

        with ThreadPoolExecutor() as pool:
            installing = pool.submit(helm, "install", "small", CHART, f"--set={values},{database}")
            until(lambda: get("--namespace=small deployment small-state-store"))
            small = Release("small")
            store = get("--namespace=small deployment small-state-store")["spec"]["template"]["spec"]["containers"][0]
            budget = store["livenessProbe"]["periodSeconds"] * store["livenessProbe"]["failureThreshold"]

            def is_past_budget():
                log = kubectl("logs --namespace=small deployment/small-state-store --container=migrate")
                times = [json.loads(line)["timestamp"] for line in log.splitlines() if "migrating the schema" in line]
                return (datetime.fromisoformat(times[-1]) - datetime.fromisoformat(times[0])).total_seconds() > budget

            try:
                until(is_past_budget)
                refusal = small.refusal("BuildTracker/ListBuilds", namespace="ci")
            finally:
                self.muster.sql("\\connect small\nINSERT INTO go DEFAULT VALUES")
            installing.result()
        self.assertRegex(refusal, r"Code: Unavailable\s+Message: .*migrating the schema to version 1 .* so far")
        self.assertEqual(restarts("small"), 0)
        run("helm", "test", "small", "--namespace=small")
        self.assertIn("passes", [build["name"] for build in run_notes("small")["builds"]])
        helm("uninstall", "small")

    def test_08_uninstall_blocks_no_deletion(self):
        definition = {"namespace": "ci", "name": "endless", "job_template": {"spec": job("sleep 9999")}}
        self.muster.call("BuildTracker/CreateBuildDefinition", token("ci", "editor"), build_definition=definition)
        self.muster.build("ci", "managed = true AND phase = RUNNING")
        helm("uninstall", "muster")
        kubectl("delete namespace again ci churn muster small --timeout=150s")
        self.assertEqual(get("clusterroles,clusterrolebindings --selector=app.kubernetes.io/name=muster")["items"], [])
