"""How often a log is captured before Kubernetes takes it away. `deploy/test/run measure_logs` prints the rates."""

import sys
import time
import unittest

from cluster import CHART, Release, add_storage, create, helm, job, kubectl, token, until

FAILS = "echo error: the last words; exit 1"
HANGS = "echo error: the last words; sleep 999"
SECONDS_BETWEEN_JOBS = 0.6


class Rates(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        add_storage()
        kubectl("create namespace muster")
        helm("install", "muster", CHART)
        cls.muster = Release("muster")
        kubectl("create serviceaccount reader")
        kubectl("create clusterrolebinding reader --clusterrole=cluster-admin --serviceaccount=default:reader")

    def captured(self, namespace, count, spec):
        """Runs Jobs that are deleted as soon as they have failed, and counts those whose last words Muster has."""
        kubectl(f"create namespace {namespace}")
        for number in range(count):
            create(namespace, "batch/v1", "Job", f"job-{number}", spec={**spec, "ttlSecondsAfterFinished": 0})
            time.sleep(SECONDS_BETWEEN_JOBS)

        def failed():
            request = {"namespace": namespace, "filter": "phase = FAILED", "page_size": count}
            builds = self.muster.call("BuildTracker/ListBuilds", **request)["builds"]
            return len(builds) == count and builds

        builds, reader = until(failed), token("default", "reader")
        time.sleep(5)
        answers = [self.muster.call("BuildTracker/ExplainBuild", reader, uid=build["uid"]) for build in builds]
        explanations = [answer["explanation"] for answer in answers]
        misses = [found.get("logNote") for found in explanations if "last words" not in found.get("failingLines", "")]
        print(f"\n{namespace}: {count - len(misses)} of {count}", *set(misses), sep="\n  ", file=sys.stderr)
        return count - len(misses)

    def test_jobs_that_exit_at_once(self):
        self.assertGreaterEqual(self.captured("exits", 100, job(FAILS)), 95)

    def test_jobs_that_pass_their_deadline(self):
        self.assertGreater(self.captured("deadlines", 30, {**job(HANGS), "activeDeadlineSeconds": 12}), 0)

    def test_jobs_whose_container_restarts(self):
        spec = {**job(FAILS), "backoffLimit": 1}
        spec["template"]["spec"]["restartPolicy"] = "OnFailure"
        self.assertGreater(self.captured("restarts", 30, spec), 0)
