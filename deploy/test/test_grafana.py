"""The dashboards and the alerts, on `muster dev` with a real Prometheus."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import unittest
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, quote, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import generate
import yaml
from cluster import PATIENCE, ROOT, job, run, until
from panels import PAGES
from test_alerts import ALERTS, DOMAINS, GRAFANA, OF_PATTERNS, OF_RECORDS, RULES

BINARY = Path(os.environ.get("MUSTER_TEST_BINARY", ROOT / "target/debug/muster"))
PSQL = ROOT / "target/deploy-tools/postgres/bin/psql"
DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in sorted(GRAFANA.glob("dashboards/*"))}

# Counters that appear with a fault that this test does not cause, and their panels.
UNPROVOKED = {
    "muster_feed_pauses_total": "Feed pauses, since the start",
    "muster_unreadable_objects_total": "Unreadable objects, since the start",
}
# A schedule is overdue only after minutes. The panel of stalled rollouts has the same query.
MAY_BE_EMPTY = {*UNPROVOKED.values(), "Schedules that are not keeping their times"}
UNTRACED = {"Firing alerts", "Coverage gaps", "Findings, open ones first", "Notifications, waiting ones first"}


def panels():
    return [(board, panel) for board in DASHBOARDS.values() for panel in board["panels"] if panel["type"] != "row"]


def metrics_in(text):
    return set(re.findall(r"\bmuster_\w+", text)) - {"muster_cluster"}


def family(name):
    return re.sub(r"_(bucket|count|sum)$", "", name)


class Files(unittest.TestCase):
    def test_the_dashboards_are_what_the_generator_writes(self):
        written = {file.name: file.read_text() for file in GRAFANA.glob("dashboards/*")}
        self.assertTrue(written == generate.files(), "run deploy/grafana/generate.py")

    def test_each_alert_has_a_runbook_and_is_in_the_manual(self):
        self.assertEqual(set(re.findall(r"(?m)^## (.*)", (ROOT / "docs/runbooks.md").read_text())), ALERTS)
        manual = (ROOT / "docs/monitoring.md").read_text()
        for rule in RULES:
            if name := rule.get("alert"):
                self.assertEqual(rule["annotations"]["runbook_url"], f"docs/runbooks.md#{name.lower()}")
                self.assertIn(f"[{name}](runbooks.md#{name.lower()}) | {rule['labels']['severity']} |", manual)

    def test_each_link_sets_only_variables_that_its_dashboard_has(self):
        links = re.findall(r'"/d/(muster-[^?]+)\?([^"]*)"', json.dumps(DASHBOARDS))
        self.assertTrue(links)
        for target, parameters in links:
            for kind in DOMAINS.values():
                board = DASHBOARDS[target.replace("${__data.fields.kind:percentencode}", kind)]
                known = {variable["name"] for variable in board["templating"]["list"]}
                self.assertLessEqual(set(re.findall(r"var-(\w+)=", parameters)), known, target)


def fetch(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=30) as answer:
            return answer.read().decode()
    except HTTPError as error:
        raise AssertionError(f"{url}: {error.read().decode()}") from None


def expand(query, values, since):
    """Does what Grafana does to a query. It knows only the formats that keep a value from being read as code."""
    start, end = (f"'{datetime.fromtimestamp(at, UTC).isoformat()}'" for at in (since, time.time()))

    def variable(match):
        value = values[match[1]]
        if isinstance(value, dict):
            return value["allValue"]
        formats = {
            "sqlstring": "'" + value.replace("'", "''").replace('"', '\\"') + "'",
            "percentencode": quote(value, safe=""),
        }
        return formats[match[2]]

    for pattern, replacement in [
        (r"\$__rate_interval", "5m"),
        (r"\$__timeGroupAlias\((\w+), \$__interval\)", r'floor(extract(epoch from \1)/10)*10 AS "time"'),
        (r"\$__timeFilter\((\w+)\)", rf"\1 BETWEEN {start} AND {end}"),
        (r"\$__timeFrom\(\)", start),
        (r"\$__timeTo\(\)", end),
        (r"\$\{([\w.]+):(\w+)\}", variable),
    ]:
        query = re.sub(pattern, replacement, query)
    if "$" in query:
        raise AssertionError(f"an unknown macro, or a variable with no format, is left in {query}")
    return query


class Live(unittest.TestCase):
    """The tests share one sandbox, and run in the order of their names."""

    @classmethod
    def start(cls, name, *command, **options):
        log = cls.folder / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
        cls.addClassCleanup(process.wait)
        cls.addClassCleanup(process.terminate)

        def said(pattern):
            if process.poll() is not None:
                raise AssertionError(f"{name} ended: {log.read_text()}")
            return re.search(pattern, log.read_text())

        return process, lambda pattern: until(lambda: said(pattern))

    @classmethod
    def setUpClass(cls):
        cls.since = time.time() - 60
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MUSTER_", "OTEL_", "PG")) or name in ("MUSTER_CACHE_DIR", "MUSTER_TOOLS")
        } | {"KUBECONFIG": os.devnull}
        quick = {"MUSTER_WATCH_ROUND": "1s", "MUSTER_STALE_AFTER": "8s"}
        # Nothing listens there, so notifications stay pending.
        quick |= {"MUSTER_WEBHOOK_URL": "http://127.0.0.1:1", "MUSTER_NOTIFY_DELAY": "2s"}
        dev, said = cls.start("muster", BINARY, "dev", env=cls.environment | quick)
        cls.kubeconfig = said(r"--kubeconfig (\S+) get")[1]

        # The sandbox picks its ports, and tells each service in its environment.
        cls.services, cls.dev = {}, dev
        for name in ("state-store", "kube-watcher", "gateway", "findings", *DOMAINS):
            variables = Path(f"/proc/{cls.child(f'serve {name}')}/environ").read_text().strip("\0").split("\0")
            cls.services[name] = dict(pair.split("=", 1) for pair in variables)
        cls.start_prometheus()

        owner = cls.services["state-store"]["DATABASE_URL"]
        for _ in range(2):
            run("env", "READER_PASSWORD=secret", PSQL, "-X", owner, "--file", GRAFANA / "reader.sql")
        cls.reader = re.sub(r"//.*@", "//grafana:secret@", owner)
        cls.add_trouble()

    @classmethod
    def child(cls, words):
        """The ID of the sandbox's own process whose command has those words."""
        children = run("ps", "-ww", "-o", "pid=,args=", "--ppid", str(cls.dev.pid)).splitlines()
        (line,) = (line for line in children if words in line)
        return int(line.split()[0])

    @classmethod
    def start_prometheus(cls):
        config = yaml.safe_load((GRAFANA / "prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(GRAFANA / "alerts.yaml")]
        for target in config["scrape_configs"][0]["static_configs"]:
            target["targets"] = [cls.services[target["labels"]["job"]]["MUSTER_ADMIN_LISTEN"]]
        (cls.folder / "prometheus.yml").write_text(json.dumps(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            cls.address = f"127.0.0.1:{free.getsockname()[1]}"
        _, said = cls.start("prometheus", "prometheus", f"--web.listen-address={cls.address}", cwd=cls.folder)
        said("Server is ready")
        until(lambda: len(cls.promql("up == 1")) == len(cls.services))

    @classmethod
    def kubectl(cls, words, *more, stdin=None):
        own = [f"--kubeconfig={cls.kubeconfig}", f"--cache-dir={cls.folder}/kube"]
        return run("kubectl", *own, *words.split(), *more, stdin=stdin)

    @classmethod
    def create(cls, api_version, kind, spec, **metadata):
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        cls.kubectl("create --filename=-", stdin=json.dumps(manifest))

    @classmethod
    def build(cls, name, script, series="nightly", **annotations):
        spec = job(script)
        spec["template"]["metadata"] = {"annotations": {f"sandbox.muster.dev/{k}": v for k, v in annotations.items()}}
        cls.create("batch/v1", "Job", spec, name=name, labels={"muster.dev/series": series})

    @classmethod
    def add_trouble(cls):
        """What the demo lacks."""
        for number in range(3):
            cls.build(f"nightly-{number}", "sleep 1; exit 1")
            cls.build(f"hopeless-{number}", "sleep 1; exit 1", "hopeless")
        cls.build("passing", "sleep 1", "passing")
        cls.build("blocked", "sleep 1", "blocked", waiting="ImagePullBackOff")
        cls.build("ignored", "sleep 3600", "ignored")
        template = job("sleep 3600")["template"]
        template["spec"]["restartPolicy"] = "Always"
        template["metadata"] = {
            "labels": {"app": "stuck"},
            "annotations": {"sandbox.muster.dev/waiting": "ErrImagePull"},
        }
        spec = {"selector": {"matchLabels": {"app": "stuck"}}, "template": template}
        cls.create("apps/v1", "Deployment", spec, name="stuck", annotations={"muster.dev/start-timeout": "1s"})
        cls.create("metal3.io/v1alpha1", "BareMetalHost", {}, name="bad", annotations={"sandbox.muster.dev/hold": ""})
        status = {"provisioning": {"state": "inspecting"}, "errorCount": 3, "errorType": "inspection error"}
        status |= {"operationalStatus": "error", "errorMessage": "no answer"}
        cls.kubectl("patch baremetalhost bad --subresource=status --type=merge -p", json.dumps({"status": status}))
        until(lambda: cls.sql("SELECT 1 FROM builds WHERE name = 'ignored' AND phase = 'RUNNING'"))
        cls.kubectl("annotate job ignored muster.dev/ignore=true")
        cls.kubectl("scale deployment queue --replicas=2")
        # Its pod is never seen, so it is LOST. What leaves the scope on purpose raises no alert.
        ghost = json.dumps({"namespace": "default", "pool": "queue", "pod_name": "ghost", "pod_uid": "ghost"})
        registry = cls.services["worker-registry"]["MUSTER_LISTEN"]
        until(lambda: run("grpcurl", "-plaintext", "-d", ghost, registry, "muster.v1.WorkerRegistry/RegisterWorker"))
        fetch(f"http://{cls.services['gateway']['MUSTER_LISTEN']}/v1/problems")
        # A call that fails.
        call = ["-d", '{"namespace": "default", "name": "nothing"}', cls.services["build-tracker"]["MUSTER_LISTEN"]]
        with suppress(subprocess.SubprocessError):
            run("grpcurl", "-plaintext", *call, "muster.v1.BuildTracker/GetBuild")

    @classmethod
    def api(cls, path, **parameters):
        return json.loads(fetch(f"http://{cls.address}/api/v1/{path}?{urlencode(parameters)}"))["data"]

    @classmethod
    def promql(cls, query):
        return cls.api("query", query=query)["result"]

    @classmethod
    def sql(cls, query):
        return json.loads(run(PSQL, "-XAt", cls.reader, "-c", f"SELECT coalesce(json_agg(q), '[]') FROM ({query}) q"))

    def active(self):
        """The alerts that are pending or firing."""
        return {found["metric"]["alertname"] for found in self.promql("ALERTS")}

    def options(self, variable, values):
        if variable["datasource"]["type"] == "prometheus":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            return self.api(f"label/{label}/values", **{"match[]": series})
        return [row[variable["name"]] for row in self.sql(expand(variable["query"], values, self.since))]

    def defaults(self, board):
        """The variables of a dashboard that has just been opened."""
        values = {}
        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                options = self.options(variable, values)
                self.assertTrue(options, variable)
                values[variable["name"]] = variable if variable.get("includeAll") else options[0]
            else:
                values[variable["name"]] = variable["current"]["value"]
        return values

    def rows(self, panel, values):
        """What a panel shows: the rows of SQL, or the labels of each series that has a number."""
        (target,) = panel["targets"]
        query = expand(target.get("rawSql") or target["expr"], values, self.since)
        if "rawSql" in target:
            return self.sql(query)
        if target["instant"]:
            return [found["metric"] for found in self.promql(query) if found["value"][1] != "NaN"]
        series = self.api("query_range", query=query, start=self.since, end=time.time(), step=1)["result"]
        return [found["metric"] for found in series if any(value != "NaN" for _, value in found["values"])]

    def shown(self, **chosen):
        values = {uid: self.defaults(board) | chosen for uid, board in DASHBOARDS.items()}
        return [(panel, self.rows(panel, values[board["uid"]])) for board, panel in panels()]

    def eventually(self, look, expected):
        """Fails with the difference, if one remains."""
        deadline = time.monotonic() + PATIENCE
        while (seen := look()) != expected and time.monotonic() < deadline:
            time.sleep(0.5)
        self.assertEqual(seen, expected)

    def test_1_the_trouble_raises_its_alerts_and_no_rule_fails(self):
        self.eventually(lambda: self.promql("muster:blind"), [])
        # Blindness is pending for the first minute, since the rules ran before the first scrape.
        expected = (OF_RECORDS | OF_PATTERNS) - {"MusterReconcileFailing", "MusterScheduleMissed"}
        self.eventually(lambda: self.active() - {"MusterBlind"}, expected)
        (group,) = self.api("rules")["groups"]
        self.assertEqual(
            [(rule["health"], rule.get("lastError")) for rule in group["rules"]], [("ok", None)] * len(RULES)
        )

    def test_2_a_failing_series_clears_when_it_next_succeeds(self):
        firing = 'ALERTS{alertname="MusterSeriesFailing", alertstate="firing", series="nightly"}'
        self.eventually(lambda: len(self.promql(firing)), 1)
        self.build("nightly-fixed", "sleep 1")
        self.eventually(lambda: self.promql(firing), [])

    def test_3_a_dead_watcher_makes_muster_blind_until_it_is_back(self):
        watcher = self.child("serve kube-watcher")
        os.kill(watcher, signal.SIGSTOP)
        try:
            # An API server that restarts forgets its history, which leaves a coverage gap to show.
            self.kubectl("create namespace unseen")
            os.kill(self.child("kube-apiserver "), signal.SIGKILL)
            self.eventually(
                lambda: {found["metric"]["component"] for found in self.promql("muster:blind")}, set(DOMAINS)
            )
        finally:
            os.kill(watcher, signal.SIGCONT)
        self.eventually(lambda: self.promql("muster:blind"), [])

    def test_4_every_panel_shows_something(self):
        opened = {uid: self.defaults(board) for uid, board in DASHBOARDS.items()}
        for board, panel in panels():
            values = opened[board["uid"]]
            if not self.rows(panel, values) and panel["title"] not in MAY_BE_EMPTY:
                self.eventually(lambda p=panel, v=values: (p["title"], bool(self.rows(p, v))), (panel["title"], True))

    def test_5_legends_and_links_name_what_the_query_returns_and_each_record_has_its_trace(self):
        for panel, rows in self.shown():
            named = set(re.findall(r"(?:\{\{|__data\.fields\.|__field\.labels\.)(\w+)", json.dumps(panel)))
            for row in rows:
                self.assertLessEqual(named, set(row), panel["title"])
            if panel["type"] == "table" and panel["title"] not in UNTRACED:
                (url,) = re.findall(r'"(/explore[^"]*)"', json.dumps(panel))
                for row in rows:
                    self.assertRegex(row["trace"] or "", "^[0-9a-f]{32}$", (panel["title"], row))
                    link = expand(url, {"tempo": "muster-tempo", "__data.fields.trace": row["trace"]}, self.since)
                    (pane,) = json.loads(parse_qs(urlsplit(link).query)["panes"][0]).values()
                    self.assertEqual((pane["datasource"], pane["queries"][0]["query"]), ("muster-tempo", row["trace"]))

    def test_5_links_to_the_pages_lead_to_pages(self):
        links = [rule["annotations"]["page_url"] for rule in RULES if "page_url" in rule.get("annotations", {})]
        links = [re.sub(r"\{\{.*?\}\}", "default", link) for link in links]
        for panel, rows in self.shown():
            for link in re.findall(f'"({PAGES}[^"]*)"', json.dumps(panel)):
                links += [expand(link, {"__data.fields.page": row["page"]}, self.since) for row in rows[:1]]
        self.assertGreater(len(links), 15)
        for link in links:
            self.assertIn("<main", fetch(link.replace(PAGES, f"http://{self.services['gateway']['MUSTER_LISTEN']}")))

    def test_6_variables_choose_rows_and_stay_text(self):
        for uid, column, value in [
            ("builds", "series", "nightly"),
            ("workers", "pool", "queue"),
            ("machines", "fleet", "edge"),
        ]:
            board = DASHBOARDS[f"muster-{uid}"]
            values = self.defaults(board) | {"namespace": "default", column: value}
            chosen = [panel for panel in board["panels"] if "${name:" in json.dumps(panel.get("targets"))]
            tables = [self.rows(panel, values) for panel in chosen if panel["type"] == "table"]
            self.assertTrue(all(tables), uid)
            self.assertEqual({row[column] for rows in tables for row in rows if column in row}, {value})
        for text in ["x' OR ''='", '\\"} or up{a="', ".*"]:
            for panel, rows in self.shown(cluster=text):
                self.assertEqual(rows, [], panel["title"])
            for _, panel in panels():
                if "${name:" in json.dumps(panel["targets"]):
                    values = {"cluster": "default"} | dict.fromkeys(
                        ["namespace", "series", "pool", "fleet", "name"], text
                    )
                    self.assertEqual(self.rows(panel, values), [], panel["title"])

    def test_7_every_metric_that_is_used_exists_and_every_one_that_exists_is_in_the_manual(self):
        exposed = metrics_in(" ".join(self.api("label/__name__/values")))
        used = metrics_in(json.dumps([RULES, DASHBOARDS]))
        self.assertLessEqual(used - exposed, set(UNPROVOKED))
        # What has not been counted yet is at least in the binary.
        program = BINARY.read_bytes()
        for name in UNPROVOKED:
            self.assertTrue(name.removeprefix("muster_").removesuffix("_total").encode() in program, name)
        documented = re.findall(r"(?m)^\| `(muster_\w+)` \|", (ROOT / "docs/monitoring.md").read_text())
        self.assertEqual(set(documented) - {"muster_cluster"}, {family(name) for name in exposed} | set(UNPROVOKED))

    def test_8_grafanas_login_can_only_read_the_views(self):
        for statement in [
            "SELECT FROM store.entries",
            "DELETE FROM builds",
            "CREATE TABLE mine ()",
            "CREATE ROLE more",
        ]:
            with self.subTest(statement), self.assertRaisesRegex(subprocess.SubprocessError, "permission denied"):
                run(PSQL, "-X", self.reader, "-c", statement)

    def test_9_a_restore_raises_the_alert_for_paused_effects(self):
        run(
            "env",
            "--ignore-environment",
            BINARY,
            "store",
            "restored",
            f"--store={self.services['kube-watcher']['MUSTER_STORE']}",
        )
        self.eventually(lambda: "MusterEffectsPaused" in self.active(), True)
