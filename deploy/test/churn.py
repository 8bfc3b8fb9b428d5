"""Builds that come and go while Muster's pods are replaced, and a client that watches them."""

import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from cluster import RUN_UNTIL_TOLD, create, finish, get, job, kubectl, until


class Watcher(threading.Thread):
    """A client that watches the builds of a namespace, and resumes whenever its stream ends."""

    def __init__(self, release, namespace):
        super().__init__(daemon=True)
        self.release, self.namespace = release, namespace
        self.versions, self.endings, self.resume_token = [], [], ""
        self.process, self.stopping = None, False

    def run(self):
        while not self.stopping:
            request = {"namespace": self.namespace, "resume_token": self.resume_token, "changes_only": True}
            command = self.release.command(
                "BuildTracker", self.release.viewer, request, "muster.v1.BuildTracker/WatchBuilds"
            )
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as self.process:
                text = ""
                for line in self.process.stdout:
                    text += line
                    if line == "}\n":
                        response, text = json.loads(text), ""
                        self.versions += response.get("builds", [])
                        self.resume_token = response["resumeToken"]
                self.endings.append(self.process.stderr.read())
            time.sleep(0.2)

    def stop(self):
        self.stopping = True
        while self.is_alive():
            self.process.terminate()
            self.join(1)


class Churn:
    """A new namespace with a watching client, and the build `long`, which runs until the end."""

    def __init__(self, release, namespace):
        self.release, self.namespace = release, namespace
        kubectl(f"create namespace {namespace}")
        self.watcher = Watcher(release, namespace)
        self.watcher.start()
        until(lambda: self.watcher.resume_token)
        create(namespace, "batch/v1", "Job", "long", spec=job(RUN_UNTIL_TOLD))
        release.build(namespace, "name = long AND phase = RUNNING")

    def during(self, action):
        """Starts a short Job every few seconds until the action is done. Every second Job fails."""
        with ThreadPoolExecutor() as pool:
            acting = pool.submit(action)
            for number in itertools.takewhile(lambda _: not acting.done(), itertools.count()):
                create(self.namespace, "batch/v1", "Job", f"short-{number}", spec=job(f"sleep 1; exit {number % 2}"))
                time.sleep(4)
            acting.result()
        finish(self.namespace, "long")

    def builds(self, condition=""):
        request = {"namespace": self.namespace, "page_size": 1000, "filter": condition}
        return self.release.call("BuildTracker/ListBuilds", **request)["builds"]

    def ended(self):
        """The builds, and each Job's status by its name. None until all have ended."""
        builds = self.builds("end_time:* AND details_pending = false")
        jobs = {found["metadata"]["name"]: found["status"] for found in get(f"-n {self.namespace} jobs")["items"]}
        are_over = all("succeeded" in status or "failed" in status for status in jobs.values())
        return (builds, jobs) if are_over and len(builds) == len(jobs) else None

    def assert_nothing_was_missed(self, test):
        """Each Job has one build with its outcome and times, and the client got each step of that build once."""
        builds, jobs = until(self.ended)
        versions = self.watcher.versions
        until(lambda: {build["etag"] for build in builds} <= {version["etag"] for version in versions})
        self.watcher.stop()
        test.assertEqual(len(self.builds()), len(jobs))
        for build in builds:
            status = jobs[build["name"]]
            test.assertEqual(
                (build["phase"], build["startTime"]),
                ("SUCCEEDED" if status.get("succeeded") else "FAILED", status["startTime"]),
            )
            test.assertEqual(
                build["endTime"], status.get("completionTime", status["conditions"][-1]["lastTransitionTime"])
            )
            explanation = self.release.call("BuildTracker/ExplainBuild", uid=build["uid"])["explanation"]
            watched = [(version["phase"], version["reason"]) for version in versions if version["uid"] == build["uid"]]
            history = [(step["phase"], step["reason"]) for step in explanation["transitions"]]
            test.assertEqual(
                ([state for state, _ in itertools.groupby(watched)], explanation.get("coverageGaps")), (history, None)
            )
        test.assertEqual(len({(version["uid"], version["etag"]) for version in versions}), len(versions))
