"""The alerts, on made-up series with promtool."""

import json
import re
import tempfile
import unittest
from pathlib import Path

import yaml
from cluster import ROOT, run

GRAFANA = ROOT / "deploy/grafana"
RULES = yaml.safe_load((GRAFANA / "alerts.yaml").read_text())["groups"][0]["rules"]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}
DOMAINS = {"build-tracker": "build", "worker-registry": "worker", "machine-health": "machine"}


def as_in_prometheus_3(rules):
    """Its ranges leave out a sample at their very start. For Prometheus 2, so does a range that is 1 ms shorter."""
    seconds = {"s": 1, "m": 60, "h": 3600}
    return re.sub(r"\[(\d+)([smh])\]", lambda found: f"[{int(found[1]) * seconds[found[2]] * 1000 - 1}ms]", rules)


class Story:
    """An hour of made-up series, a sample a minute, from two replicas of each service. Replica 0 leads."""

    def __init__(self):
        self.series, self.checks = {}, []
        for replica in (0, 1):
            for service in ("state-store", "kube-watcher", *DOMAINS):
                self.set("up", service, 1, replica=replica)
            for service in DOMAINS:
                self.set("muster_leader", service, 1 - replica, replica=replica, component=service)
                self.set("muster_stale", service, 0, replica=replica, component=service)
        for service, kind in DOMAINS.items():
            self.set("muster_lost_records", service, 0, kind=kind)

    def set(self, name, service, value, minutes=range(60), replica=0, **labels):
        """The value is a number, a function of the minute, or "stale" for a series that has gone."""
        labels = {"muster_cluster": "default", "job": service, "instance": f"{service}-{replica}", **labels}
        samples = self.series.setdefault((name, tuple(sorted(labels.items()))), ["stale"] * 60)
        for minute in minutes:
            samples[minute] = value(minute) if callable(value) else value

    def silence(self, service, minutes):
        """The leader's target does not answer."""
        for (name, labels), samples in self.series.items():
            if ("instance", f"{service}-0") in labels:
                for minute in minutes:
                    samples[minute] = 0 if name == "up" else "stale"

    def hand_over(self, service, gap, then):
        """From that minute replica 1 says what replica 0 did. In the gap nobody leads."""
        for (name, labels), samples in list(self.series.items()):
            labels = dict(labels)
            if labels["instance"] == f"{service}-0" and name != "up":
                self.set(name, service, samples.__getitem__, range(then, 60), **labels | {"instance": f"{service}-1"})
        self.silence(service, gap)

    def trouble(self, minutes=range(60)):
        """A cause for each alert that rests on the records."""
        place = {"minutes": minutes, "record_namespace": "ci"}
        self.set("muster_series_consecutive_failures", "build-tracker", 3, series="nightly", **place)
        self.set("muster_records", "build-tracker", 2, minutes, kind="build", phase="PENDING", reason="QuotaExceeded")
        self.set("muster_pool_degraded", "worker-registry", 1, pool="queue", **place)
        self.set("muster_fleet_degraded", "machine-health", 1, minutes)
        self.set("muster_host_failing", "machine-health", 1, host="r1", **place)
        self.set("muster_machines", "machine-health", 2, minutes, health="UNHEALTHY")
        self.set("muster_lost_records", "build-tracker", 1, minutes, kind="build")
        self.set("muster_failing_records", "worker-registry", 1, minutes, kind="worker")

    def patterns(self, minutes=range(60)):
        """A cause for each alert on rollouts, schedules, findings and deliveries."""
        self.set("muster_problems", "worker-registry", 1, minutes, kind="rollout", severity="ERROR")
        self.set("muster_problems", "build-tracker", 1, minutes, kind="schedule", severity="ERROR")
        self.set("muster_open_findings", "findings", 1, minutes, type="SHARED_CAUSE")
        self.set("muster_pending_notifications", "findings", 3, minutes, route="default")

    def struggle(self, minutes=range(60)):
        """A cause for each alert that rests on a counter."""

        def counted(minute):
            return 60 * sum(past <= minute for past in minutes)

        for bound, value in [("1.0", 0), ("60.0", counted), ("+Inf", counted)]:
            self.set("muster_reconcile_lag_seconds_bucket", "build-tracker", value, component="build-tracker", le=bound)
        self.set("muster_rpc_duration_seconds_count", "build-tracker", counted, code="UNAVAILABLE")
        self.set("muster_rpc_duration_seconds_count", "build-tracker", lambda minute: 60 * minute, code="OK")

    def expect(self, minutes, *alerts):
        """Exactly these fire at each of those minutes, and each only once."""
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        self.checks += [{"expr": query, "eval_time": f"{minute}m", "exp_samples": samples} for minute in minutes]

    def tell(self, **more):
        series = [
            {
                "series": name + "{" + ",".join(f'{key}="{value}"' for key, value in labels) + "}",
                "values": " ".join(map(str, samples)),
            }
            for (name, labels), samples in self.series.items()
        ]
        test = {"interval": "1m", "input_series": series, "promql_expr_test": self.checks, **more}
        written = (GRAFANA / "alerts.yaml").read_text()
        for rules in (written, as_in_prometheus_3(written)):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "rules.yaml").write_text(rules)
                tests = Path(folder, "tests.json")
                plan = {"rule_files": ["rules.yaml"], "evaluation_interval": "30s", "tests": [test]}
                tests.write_text(json.dumps(plan))
                run("promtool", "test", "rules", tests)


OF_BUILDS = {"MusterSeriesFailing", "MusterBuildsBlocked"}
OF_MACHINES = {"MusterFleetDegraded", "MusterHostFailing", "MusterMachinesUnhealthy"}
OF_RECORDS = OF_BUILDS | OF_MACHINES | {"MusterPoolDegraded", "MusterRecordsLost", "MusterReconcileFailing"}
OF_PATTERNS = {"MusterRolloutStalled", "MusterScheduleMissed", "MusterFindingOpen", "MusterNotificationsStuck"}


class Rules(unittest.TestCase):
    def setUp(self):
        self.story = Story()

    def test_nothing_fires_when_all_is_well_enough(self):
        self.story.set("muster_series_consecutive_failures", "build-tracker", 2, series="nightly")
        self.story.set("muster_records", "build-tracker", 9, kind="build", phase="PENDING", reason="Unschedulable")
        self.story.set("muster_machines", "machine-health", 9, health="SUSPECT")
        self.story.set("muster_problems", "worker-registry", 0, kind="rollout", severity="ERROR")
        self.story.set("muster_pending_notifications", "findings", 2, [10, 11, 20, 30, 31], route="default")
        self.story.set("muster_rpc_duration_seconds_count", "build-tracker", lambda minute: minute, code="NOT_FOUND")
        self.story.set("muster_stale", "build-tracker", 1, replica=1, component="build-tracker")
        self.story.expect(range(60))
        self.story.tell()

    def test_every_other_alert_fires_for_its_cause_and_clears_with_it(self):
        self.story.trouble(range(20))
        self.story.patterns(range(20))
        self.story.struggle(range(20))
        self.story.set("up", "state-store", 0, range(20), replica=1)
        self.story.set("muster_effects_paused", "build-tracker", 1, range(30, 40))
        self.story.set("muster_unreadable_objects_total", "kube-watcher", 1, range(45, 60), kind="Job")
        self.story.expect([19], *ALERTS - {"MusterBlind", "MusterEffectsPaused", "MusterObjectsUnreadable"})
        self.story.expect([26, 44])
        self.story.expect([39], "MusterEffectsPaused")
        self.story.expect([50], "MusterObjectsUnreadable")
        self.story.tell()

    def test_blindness_pages_once_and_the_rest_is_quiet_until_well_after(self):
        self.story.trouble()
        self.story.struggle(range(20, 42))
        for service in DOMAINS:
            # It sees for a moment at 30.
            self.story.set("muster_stale", service, 1, [*range(20, 30), *range(31, 40)], component=service)
        self.story.silence("kube-watcher", range(19, 40))
        self.story.expect([19], *OF_RECORDS)
        self.story.expect(range(23, 40), "MusterBlind")
        self.story.expect(range(41, 45))
        self.story.expect([46], "MusterSeriesFailing")
        self.story.expect([59], *OF_RECORDS - {"MusterBuildsBlocked"})
        self.story.tell()

    def test_muster_is_blind_if_it_is_gone_has_no_leader_or_cannot_count(self):
        gone, leaderless, uncounted = Story(), Story(), Story()
        gone.series.clear()
        leaderless.set("muster_leader", "worker-registry", 0, component="worker-registry")
        uncounted.set("muster_lost_records", "machine-health", "stale", kind="machine")
        for story in (gone, leaderless, uncounted):
            story.expect([2])
            story.expect([3, 59], "MusterBlind")
            story.tell()

    def test_one_blind_service_silences_no_other(self):
        self.story.trouble()
        self.story.silence("machine-health", range(20, 60))
        self.story.expect(range(23, 60), "MusterBlind", "MusterPoolDegraded", *OF_BUILDS)
        self.story.tell()

    def test_a_handover_neither_clears_an_alert_nor_counts_twice(self):
        self.story.trouble()
        self.story.patterns()
        for service in DOMAINS:
            # Both report from 20 to 25, and neither at 30.
            self.story.hand_over(service, gap=range(26, 31), then=20)
            self.story.set("muster_leader", service, 0, [30], replica=1, component=service)
        for (name, labels), samples in self.story.series.items():
            if name not in ("up", "muster_leader", "muster_stale"):
                samples[30] = "stale"
        self.story.expect(range(16, 60), *OF_RECORDS, *OF_PATTERNS)
        for query, value in [("series_consecutive_failures", 3), ("unhealthy_machines", 2), ("blocked_builds", 2)]:
            sample = {"labels": "{}", "value": value}
            self.story.checks.append({"expr": f"sum(muster:{query})", "eval_time": "22m", "exp_samples": [sample]})
        self.story.tell()

    def test_a_series_that_succeeds_clears_at_once_and_no_restart_brings_it_back(self):
        labels = {"record_namespace": "ci", "series": "nightly"}
        self.story.set("muster_series_consecutive_failures", "build-tracker", lambda at: at, range(1, 10), **labels)
        self.story.silence("build-tracker", [11])
        self.story.expect([1, 2, *range(10, 20)])
        self.story.expect(range(3, 10), "MusterSeriesFailing")
        alert = {
            "exp_labels": {"muster_cluster": "default", "severity": "warning", **labels},
            "exp_annotations": {
                "summary": "ci/nightly has failed 4 times in a row",
                "description": "Run `muster get builds -n ci`, and explain the newest that failed.",
                "page_url": "http://127.0.0.1:7480/builds?namespace=ci&series=nightly",
                "runbook_url": "docs/runbooks.md#musterseriesfailing",
            },
        }
        self.story.tell(
            alert_rule_test=[{"eval_time": "4m", "alertname": "MusterSeriesFailing", "exp_alerts": [alert]}]
        )

    def test_a_pause_is_not_also_reported_as_errors(self):
        self.story.set("muster_effects_paused", "build-tracker", 1)
        self.story.set("muster_failing_records", "build-tracker", 4, kind="build")
        self.story.expect(range(5, 60), "MusterEffectsPaused")
        self.story.tell()

    def test_another_cluster_in_the_same_prometheus_changes_nothing(self):
        self.story.trouble()
        self.story.series = {
            (name, tuple((key, "other" if key == "muster_cluster" else value) for key, value in labels)): samples
            for (name, labels), samples in self.story.series.items()
        }
        self.story.expect([30], "MusterBlind")
        self.story.tell()
