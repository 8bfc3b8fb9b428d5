"""Upgrading the last release to this tree on a real node, and going back. The tests run in order."""

import os
import re
from pathlib import Path

from churn import Churn
from cluster import (
    CHART,
    NodeTest,
    Release,
    add_storage,
    finish,
    helm,
    kubectl,
    muster,
    own_pods,
    restricted_namespace,
    run,
    shell_blocks,
    until,
)
from workload import Workload, add_machine_crds

LAST_RELEASE = Path(os.environ["MUSTER_LAST_RELEASE"])
OLD_IMAGE = "muster:0.1.0"
REFUSAL = "needs a Muster that knows schema version 2"
BACKUP, _, RESUME = shell_blocks("docs/install.md", "## Backup and restore")
(GO_BACK,) = shell_blocks("CHANGELOG.md", "### Going back to 0.1.0")
# These say when and where a record was last read or written, and not what it is.
BOOKKEEPING = {"etag", "incarnation", "updateTime", "observeTime", "freshness"}


def managing(namespace):
    return f"--set=manage.namespaces={{{namespace}}},manage.machineNamespaces={{{namespace}}}"


def install_last_release(name, namespace):
    """Installs the last release under this name, and fills a namespace with records."""
    restricted_namespace(name)
    kubectl(f"create namespace {namespace}")
    helm("install", name, LAST_RELEASE / "deploy/helm/muster", managing(namespace))
    workload = Workload(Release(name), namespace)
    workload.fill()
    return workload


def old_pods(name):
    return [found for found in own_pods(name) if found["spec"]["containers"][0]["image"] == OLD_IMAGE]


def upgrade(name, *flags):
    helm("upgrade", name, CHART, *flags)
    until(lambda: not old_pods(name))


def losses(then, now, path):
    """Yields each value that `then` has and `now` does not. A later release may add fields and conditions."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - BOOKKEEPING:
            yield from losses(then[key], now.get(key), f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list):
        if path.endswith(".conditions"):
            yield from losses(*({item["type"]: item for item in items} for items in (then, now)), path)
        else:
            yield from losses(dict(enumerate(then)), dict(enumerate(now)), path)
    elif path.endswith(".message") and (cause := re.search(r"The container main exited with code \d+", then)):
        # The changelog says that the message of a failed build is worded anew. It must keep the cause.
        if cause[0] not in (now or ""):
            yield f"{path} has lost its cause, and is {now!r}"
    elif then != now:
        yield f"{path} was {then!r}, and is {now!r}"


class Upgrade(NodeTest):
    maxDiff = None
    workload = None
    backed_up = None

    @classmethod
    def setUpClass(cls):
        add_storage(volumes=2)
        add_machine_crds()

    def assert_kept(self, then, now):
        """No record has gone, come or changed."""
        lost = [
            loss
            for key, record in then.items()
            for loss in losses(record, now.get(key), f"{key[0]} {record.get('name')}")
        ]
        self.assertEqual(lost, [])
        self.assertEqual([now[key] for key in now.keys() - then.keys()], [])

    def assert_new_build_runs(self, workload, name):
        """A new definition is built, and its pod is the only one that starts."""
        before = workload.pods_ever_run()
        workload.define(name)
        build = workload.build(name, "phase = SUCCEEDED")
        self.assertEqual(workload.pods_ever_run(), sorted([*before, build["attempts"][0]["pod"]["name"]]))

    def assert_upgrade_loses_and_repeats_nothing(self, workload, *flags):
        release, namespace = workload.release, workload.namespace
        records, history = workload.records(), workload.history()
        pods, host = workload.pods_ever_run(), workload.host()
        running = workload.build("running", "phase = RUNNING")

        churn = Churn(release, f"{namespace}-churn")
        churn.during(lambda: upgrade(release.name, *flags))
        churn.assert_nothing_was_missed(self)
        # The client really had to resume. Which restart cut it off first, of Postgres or of a service, is a race.
        self.assertIn("Code: Unavailable", "".join(churn.watcher.endings))
        self.assert_kept(records, workload.records())
        self.assertEqual(history - workload.history(), set())

        finish(namespace, running["source"]["name"])
        ended = workload.build("running", "phase = SUCCEEDED")
        self.assertEqual((ended["uid"], len(ended["attempts"])), (running["uid"], 1))
        self.assertEqual((workload.pods_ever_run(), workload.host()), (pods, host))
        self.assert_new_build_runs(workload, "after-upgrade")

        # The new services answer, and the command line of the last release still works.
        run("helm", "test", release.name, f"--namespace={release.name}")
        muster(f"get findings --install-namespace={release.name}")
        status = run(LAST_RELEASE / "muster", "status", "--all", f"--install-namespace={release.name}")
        self.assertIn(f"build {namespace}/fails is FAILED", status)

    def test_1_upgrade_that_reuses_the_old_values(self):
        workload = install_last_release("muster-reused", "first")
        self.assert_upgrade_loses_and_repeats_nothing(workload, "--reuse-values")
        helm("uninstall", "muster-reused")
        kubectl("delete namespace muster-reused first first-churn --timeout=150s")

    def test_2_plain_upgrade(self):
        Upgrade.workload = install_last_release("muster", "ci")
        Upgrade.backed_up = self.workload.records()
        run("bash", "-ec", BACKUP)
        self.assert_upgrade_loses_and_repeats_nothing(self.workload, managing("ci"))

    def test_3_after_a_rollback_the_old_version_refuses_and_changes_no_record(self):
        def stored():
            select = (
                "SELECT kind, name, revision, md5(body) FROM store.entries WHERE namespace = 'ci' ORDER BY kind, id"
            )
            return self.workload.release.sql(select).splitlines()

        def refuses(component, container):
            names = [found["metadata"]["name"] for found in old_pods("muster")]
            (name,) = [name for name in names if name.startswith(f"muster-{component}-")] or [None]
            return name and REFUSAL in kubectl(f"logs --namespace=muster {name} --container={container}")

        self.workload.records()
        before, pods = stored(), self.workload.pods_ever_run()
        run("helm", "rollback", "muster", "1", "--namespace=muster")
        until(lambda: refuses("state-store", "migrate"))
        for service in ["kube-watcher", "worker-registry", "build-tracker", "machine-health"]:
            until(lambda service=service: refuses(service, service))
        self.assertEqual((until(stored), self.workload.pods_ever_run()), (before, pods))

    def test_4_the_changelogs_way_back_works(self):
        workload, pods = self.workload, self.workload.pods_ever_run()
        run("bash", "-ec", GO_BACK.replace("REVISION", "1"))
        self.assertEqual(len(old_pods("muster")), 5)

        # The backup has this build as running. Its Job has since ended and gone, perhaps beyond the watch history.
        ended = workload.build("running", "end_time:*")
        self.assertIn(ended["phase"], ["SUCCEEDED", "LOST"])
        records = workload.records()

        def unmoved(records):
            names = ("running", "after-upgrade")
            return {key: record for key, record in records.items() if not record.get("name", "").startswith(names)}

        self.assert_kept(unmoved(self.backed_up), unmoved(records))
        self.assertIn(
            "NotFound",
            workload.release.refusal("BuildTracker/GetBuildDefinition", namespace="ci", name="after-upgrade"),
        )

        workload.define("after-restore")
        workload.build("after-restore", 'reconcile_error = "effects are paused*"')
        self.assertEqual(workload.pods_ever_run(), pods)
        run("bash", "-ec", RESUME)
        build = workload.build("after-restore", "phase = SUCCEEDED")
        self.assertEqual(workload.pods_ever_run(), sorted([*pods, build["attempts"][0]["pod"]["name"]]))

    def test_5_the_restored_database_can_be_upgraded_again(self):
        records, pods = self.workload.records(), self.workload.pods_ever_run()
        upgrade("muster", "--reuse-values")
        self.assert_kept(records, self.workload.records())
        self.assertEqual(self.workload.pods_ever_run(), pods)
        self.assert_new_build_runs(self.workload, "after-second-upgrade")
