"""What can be seen in the chart and the Compose file without a cluster."""

import base64
import json
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import yaml
from cluster import CHART, ROOT, run

READS = {"get", "list", "watch"}
VARIANTS = [
    [],
    ["manage.namespaces={ci,workers}", "manage.machineNamespaces={metal}", "replicas=2", "auth.aggregateRoles=true"],
    ["watch.namespaceScoped=true", "watch.namespaces={ci,qa}", "manage.namespaces={ci}"],
    ["tls.mode=cert-manager", "tls.issuerRef.name=ca", "tls.extraHosts={10.0.0.1,m.example}"],
    ["tls.mode=secret", "tls.secretName=own", "database.existingSecret=db", "database.caSecret=db-ca"],
    ["tls.mode=none", "auth.mode=none", "postgres.persistence.enabled=false", "serviceMonitor.enabled=true"],
    ["prometheusRule.enabled=true", "dashboards.enabled=true", "traces.endpoint=http://tempo.monitoring:4318"],
    [
        "gateway.ingress.enabled=true",
        "gateway.ingress.host=muster.example",
        "gateway.oidc.issuer=https://id.example",
        "gateway.oidc.clientId=muster",
        "gateway.oidc.existingSecret=oidc",
        "gateway.oidc.caSecret=oidc-ca",
    ],
    ["gateway.enabled=false"],
    # As after an upgrade with --reuse-values from a chart that had neither a gateway nor findings.
    [
        "gateway=null",
        "services.gateway=null",
        "notify=null",
        "services.findings=null",
        "manage.retryNamespaces=null",
        "prometheusRule.enabled=true",
    ],
    ["notify.webhookUrl=https://hooks.slack.com/hunter2", "manage.retryNamespaces={ci}"],
]


def flags(values):
    return [flag for value in values for flag in ("--set", value)]


def render(*values, options=(), chart=CHART):
    text = run(
        "helm", "template", "muster", chart, "--namespace=muster", "--kube-version=1.34.0", *flags(values), *options
    )
    return [document for document in yaml.safe_load_all(text) if document]


def of_kind(objects, *kinds):
    return [found for found in objects if found["kind"] in kinds]


def pod_of(objects, name):
    return next(
        found for found in objects if found["metadata"]["name"] == name and "template" in found.get("spec", {})
    )["spec"]["template"]["spec"]


def writes(objects):
    """Each account's rights to change anything, as (account, namespace, resource)."""

    def key(found, name):
        return found["metadata"].get("namespace"), name

    roles = {key(role, role["metadata"]["name"]): role for role in of_kind(objects, "Role", "ClusterRole")}
    return {
        (subject["name"], binding["metadata"].get("namespace"), resource)
        for binding in of_kind(objects, "RoleBinding", "ClusterRoleBinding")
        if binding["roleRef"]["name"] != "system:auth-delegator"
        for rule in roles[key(binding, binding["roleRef"]["name"])]["rules"]
        if not set(rule["verbs"]) <= READS
        for subject in binding["subjects"]
        for resource in rule.get("resourceNames", rule["resources"])
    }


def marking(*accounts):
    """The rights to change Muster's own Lease, and to make it again if it is deleted."""
    return {(account, "muster", resource) for account in accounts for resource in ("muster-effects", "leases")}


class Chart(unittest.TestCase):
    def test_every_variant_lints_and_renders_the_same_twice_with_no_hook_but_the_test(self):
        for values in VARIANTS:
            with self.subTest(values):
                run("helm", "lint", "--strict", "--kube-version=1.34.0", CHART, *flags(values))
                objects = render(*values)
                self.assertEqual(objects, render(*values))
                hooks = [found["metadata"].get("annotations", {}).get("helm.sh/hook") for found in objects]
                self.assertEqual([hook for hook in hooks if hook], ["test"])
                names = [
                    (found["kind"], found["metadata"].get("namespace"), found["metadata"]["name"]) for found in objects
                ]
                self.assertEqual(len(names), len(set(names)))
        for template in CHART.glob("templates/**/*.*"):
            self.assertIsNone(
                re.search(r"\b(lookup|rand[A-Z]\w*|gen[A-Z]\w*|uuidv4|now)\b", template.read_text()), template
            )

    def test_an_upgrade_that_reuses_a_releases_values_renders_what_the_defaults_do(self):
        """With --reuse-values, Helm puts the old chart's values.yaml in the place of the new one."""
        partly_set = [
            "services.gateway.env.MUSTER_LOG=debug",
            "services.findings.resources.limits.memory=1Gi",
            "logs.capture=false",
        ]
        # Helm removes a key that is set to null only if the chart's values have it.
        variants = [values for values in VARIANTS if "gateway=null" not in values]
        released = list((ROOT / "deploy/test/released-values").glob("*.yaml"))
        self.assertTrue(released)
        for old_values in released:
            with tempfile.TemporaryDirectory() as folder:
                chart = shutil.copytree(CHART, Path(folder) / "muster")
                shutil.copy(old_values, chart / "values.yaml")
                for values in [*variants, partly_set]:
                    with self.subTest(release=old_values.stem, values=values):
                        self.assertEqual(render(*values, chart=chart), render(*values))

    def test_a_limit_can_be_removed(self):
        (container,) = pod_of(render("services.gateway.resources.limits=null"), "muster-gateway")["containers"]
        self.assertEqual(list(container["resources"]), ["requests"])

    def test_by_default_nothing_may_be_written_but_the_generated_secrets(self):
        objects = render()
        own = {("muster-secrets", "muster", name) for name in ("muster-tls", "muster-postgres")}
        self.assertEqual(writes(objects), own)
        accounts = {
            deployment["spec"]["template"]["spec"]["serviceAccountName"]
            for deployment in of_kind(objects, "Deployment")
        }
        self.assertEqual(len(accounts), 7)

    def test_retries_grant_rights_only_to_the_build_tracker_and_only_in_their_namespaces(self):
        granted = writes(render("manage.retryNamespaces={ci}")) - writes(render())
        copies = {("muster-build-tracker", "ci", kind) for kind in ("jobs", "pipelineruns", "workflows")}
        self.assertEqual(granted, copies | marking("muster-build-tracker"))

    def test_a_routes_url_is_only_in_a_secret_that_only_findings_mounts(self):
        objects = render("notify.webhookUrl=https://hooks.slack.com/hunter2")
        self.assertNotIn("hunter2", json.dumps(objects))
        (secret,) = [found for found in of_kind(objects, "Secret") if found["metadata"]["name"] == "muster-routes"]
        routes = yaml.safe_load(base64.b64decode(secret["data"]["routes.yaml"]))
        self.assertEqual(routes, {"routes": [{"name": "default", "url": "https://hooks.slack.com/hunter2"}]})
        mounting = [found for found in of_kind(objects, "Deployment") if "muster-routes" in json.dumps(found)]
        self.assertEqual([found["metadata"]["name"] for found in mounting], ["muster-findings"])

    def test_only_the_watcher_may_read_logs_and_only_while_it_captures_them(self):
        def readers(*values):
            roles = of_kind(render(*values), "Role", "ClusterRole")
            return [role["metadata"]["name"] for role in roles if "pods/log" in json.dumps(role["rules"])]

        for values in [[], ["logs=null"]]:
            (reader,) = readers(*values)
            self.assertIn("kube-watcher", reader)
        for value in [
            "logs.capture=false",
            "env.MUSTER_CAPTURE_LOGS=false",
            "services.kube-watcher.env.MUSTER_CAPTURE_LOGS=off",
        ]:
            self.assertEqual(readers(value), [], value)
        settings = pod_of(render("logs.capture=false"), "muster-kube-watcher")["containers"][0]["env"]
        self.assertIn({"name": "MUSTER_CAPTURE_LOGS", "value": "false"}, settings)

    def test_the_watcher_gets_the_selectors_of_the_services_whose_logs_it_captures(self):
        objects = render("services.build-tracker.env.MUSTER_BUILD_POD_SELECTOR=ci")
        settings = pod_of(objects, "muster-kube-watcher")["containers"][0]["env"]
        self.assertIn({"name": "MUSTER_BUILD_POD_SELECTOR", "value": "ci"}, settings)

    def test_the_watcher_gets_no_right_to_a_source_that_is_skipped_or_that_it_cannot_be_granted(self):
        def optional(*values, options=()):
            roles = json.dumps(of_kind(render(*values, options=options), "Role", "ClusterRole"))
            return [plural for plural in ["cronjobs", "taskruns", "workflows"] if f'"{plural}"' in roles]

        scoped = ["watch.namespaceScoped=true", "watch.namespaces={ci}"]
        self.assertEqual(optional(), ["cronjobs", "taskruns", "workflows"])
        self.assertEqual(optional("watch.skip={cronjobs,workflows}"), ["taskruns"])
        self.assertEqual(optional(*scoped), ["cronjobs"])
        self.assertEqual(optional(*scoped, options=["--api-versions=tekton.dev/v1"]), ["cronjobs", "taskruns"])
        for service in ["muster-kube-watcher", "muster-build-tracker"]:
            settings = pod_of(render("watch.skip={runners}"), service)["containers"][0]["env"]
            self.assertIn({"name": "MUSTER_SKIP_SOURCES", "value": "runners"}, settings)

    def test_managing_gives_each_service_its_own_rights_in_those_namespaces_only(self):
        expected = {
            ("muster-build-tracker", "ci", "jobs"),
            ("muster-worker-registry", "ci", "deployments"),
            ("muster-worker-registry", "ci", "pods"),
        } | marking("muster-build-tracker", "muster-worker-registry")
        self.assertEqual(writes(render("manage.namespaces={ci}")) - writes(render()), expected)
        machines = {("metal", "baremetalhosts"), (None, "nodes"), (None, "pods/eviction")}
        added = writes(render("manage.machineNamespaces={metal}")) - writes(render())
        expected = {("muster-machine-health", *right) for right in machines} | marking("muster-machine-health")
        self.assertEqual(added, expected)

    def test_the_lease_for_marks_exists_only_if_something_is_managed_and_the_services_are_told_of_it(self):
        self.assertEqual(of_kind(render(), "Lease"), [])
        objects = render("manage.namespaces={ci}")
        (lease,) = of_kind(objects, "Lease")
        setting = {"name": "MUSTER_EFFECTS_LEASE", "value": f"muster/{lease['metadata']['name']}"}
        self.assertIn(setting, pod_of(objects, "muster-build-tracker")["containers"][0]["env"])

    def test_namespace_scoped_mode_takes_no_right_in_the_cluster_but_to_review(self):
        wide = of_kind(render(*VARIANTS[2]), "ClusterRole", "ClusterRoleBinding")
        self.assertEqual([found["roleRef"]["name"] for found in wide], ["system:auth-delegator"])
        self.assertEqual(
            of_kind(render(*VARIANTS[2], "auth.bindDelegator=false"), "ClusterRole", "ClusterRoleBinding"), []
        )

    def test_only_the_migration_has_the_owners_url_and_it_has_all_else_that_the_store_has(self):
        values = [
            "database.existingSecret=db",
            "database.migrationUrlKey=owner",
            "database.caSecret=db-ca",
            "env.MUSTER_LOG=debug",
        ]
        for objects, extra in [(render(*values), set()), (render(), {"OWNER_PASSWORD"})]:
            pod = pod_of(objects, "muster-state-store")
            (migrate,), (store,) = pod["initContainers"], pod["containers"]
            self.assertEqual(
                {found["name"] for found in migrate["env"] if found not in store["env"]},
                {"MUSTER_MIGRATION_DATABASE_URL"} | extra,
            )
            self.assertEqual([found for found in store["env"] if found not in migrate["env"]], [])
            for key in ("image", "volumeMounts", "securityContext", "resources"):
                self.assertEqual(migrate[key], store[key])

    def test_settings_reach_the_pod_as_text_and_a_services_own_win(self):
        objects = render(
            "env.MUSTER_MAX_OPEN_CALLS=1000000",
            "env.MUSTER_RATE_LIMIT=5",
            "services.build-tracker.env.MUSTER_RATE_LIMIT=0",
        )
        env = {
            found["name"]: found.get("value")
            for found in pod_of(objects, "muster-build-tracker")["containers"][0]["env"]
        }
        self.assertEqual((env["MUSTER_MAX_OPEN_CALLS"], env["MUSTER_RATE_LIMIT"]), ("1000000", "0"))

    def test_postgres_with_no_uid_leaves_it_to_the_platform_and_is_never_root(self):
        context = pod_of(render("postgres.uid=null"), "muster-postgres")["securityContext"]
        self.assertEqual(context.keys() & {"runAsUser", "runAsGroup", "fsGroup"}, set())
        self.assertTrue(context["runAsNonRoot"])
        self.assertEqual(pod_of(render("postgres.uid=70"), "muster-postgres")["securityContext"]["runAsUser"], 70)

    def test_on_openshift_no_pod_asks_for_a_uid(self):
        self.assertIn("runAsUser", json.dumps(render()))
        self.assertNotIn("runAsUser", json.dumps(render(options=["--api-versions=security.openshift.io/v1"])))

    def test_only_musters_own_pods_may_reach_the_store_and_only_the_store_postgres(self):
        def peers(name, port):
            policy = next(found for found in of_kind(render(), "NetworkPolicy") if found["metadata"]["name"] == name)
            rule = next(rule for rule in policy["spec"]["ingress"] if rule["ports"][0]["port"] == port)
            return {peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"] for peer in rule["from"]}

        self.assertEqual(peers("muster-postgres", 5432), {"state-store"})
        self.assertEqual(
            peers("muster-state-store", 7400),
            {"state-store", "kube-watcher", "worker-registry", "build-tracker", "machine-health", "findings"},
        )

    def test_the_gateway_has_no_right_and_knows_no_store_and_the_services_link_to_its_ingress(self):
        def settings(objects, name):
            return {found["name"]: found.get("value") for found in pod_of(objects, name)["containers"][0]["env"]}

        objects = render(*VARIANTS[7])
        bindings = of_kind(objects, "RoleBinding", "ClusterRoleBinding")
        self.assertNotIn("muster-gateway", json.dumps(bindings))
        self.assertNotIn("MUSTER_STORE", settings(objects, "muster-gateway"))
        for name in ["muster-gateway", "muster-build-tracker"]:
            self.assertEqual(settings(objects, name)["MUSTER_PUBLIC_URL"], "https://muster.example")
        (ingress,) = of_kind(objects, "Ingress")
        self.assertEqual(ingress["spec"]["tls"], [{"hosts": ["muster.example"]}])
        self.assertEqual(of_kind(render(), "Ingress"), [])
        self.assertEqual(settings(render(*VARIANTS[2]), "muster-gateway")["MUSTER_MACHINES_URL"], "none")
        self.assertNotIn("gateway", json.dumps(render("gateway.enabled=false")))

        limited = of_kind(render("networkPolicy.clients[0].podSelector.matchLabels.app=mine"), "NetworkPolicy")
        tracker = next(found for found in limited if found["metadata"]["name"] == "muster-build-tracker")
        self.assertIn("gateway", json.dumps(tracker["spec"]["ingress"]))

    def test_a_wrong_value_is_refused_and_named(self):
        for values, words in [
            (["replica=2"], "replica"),
            (["tls.mode=off"], "tls/mode"),
            (["manage.namespaces={Prod}"], "manage/namespaces"),
            (["watch.namespaceScoped=true"], "needs watch.namespaces"),
            (["watch.namespaces={a}", "manage.namespaces={b}"], "b is managed"),
            (["watch.namespaceScoped=true", "watch.namespaces={a}", "auth.aggregateRoles=true"], "needs ClusterRoles"),
            (["manage.namespaces={muster}"], "own namespace"),
            (["tls.mode=secret"], "tls.secretName"),
            (["tls.mode=cert-manager"], "tls.issuerRef.name"),
            (["database.caSecret=ca"], "database.existingSecret"),
            (["gateway.ingress.enabled=true"], "gateway.ingress.host"),
            ([*VARIANTS[7], "auth.mode=none"], "all of Muster's rights"),
            (["gateway.oidc.issuer=https://id.example"], "gateway.oidc.clientId"),
            (["traces.endpoint=tempo:4318"], "traces/endpoint"),
            (["prometheusRule.runbookUrl=https://wiki.example/muster#top"], "prometheusRule/runbookUrl"),
        ]:
            with self.subTest(values), self.assertRaises(subprocess.SubprocessError) as refusal:
                render(*values)
            self.assertIn(words, str(refusal.exception))

    def test_the_chart_the_compose_file_and_the_crates_have_one_version(self):
        chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
        self.assertIn(f'\nversion = "{chart["appVersion"]}"\n', (ROOT / "Cargo.toml").read_text())
        self.assertIn(f"image: muster:{chart['appVersion']}\n", (ROOT / "docker-compose.yml").read_text())


class Monitoring(unittest.TestCase):
    def rules(self, *values):
        (found,) = of_kind(render("prometheusRule.enabled=true", *values), "PrometheusRule")
        run("promtool", "check", "rules", "/dev/stdin", stdin=json.dumps(found["spec"]))
        return found["spec"]

    def test_by_default_the_chart_needs_no_operator_and_sends_no_traces(self):
        self.assertEqual(of_kind(render(), "PrometheusRule", "ServiceMonitor", "ConfigMap"), [])
        self.assertNotIn("OTEL_", json.dumps(render()))

    def test_the_rules_and_dashboards_arrive_unchanged(self):
        self.assertEqual(self.rules(), yaml.safe_load((ROOT / "deploy/grafana/alerts.yaml").read_text()))
        (found,) = of_kind(render("dashboards.enabled=true", "dashboards.namespace=monitoring"), "ConfigMap")
        files = {file.name: json.loads(file.read_text()) for file in ROOT.glob("deploy/grafana/dashboards/*")}
        self.assertEqual({name: json.loads(text) for name, text in found["data"].items()}, files)
        self.assertEqual(found["metadata"]["namespace"], "monitoring")
        self.assertEqual(found["metadata"]["labels"]["grafana_dashboard"], "1")
        # `kubectl apply` keeps a copy in an annotation.
        self.assertLess(len(json.dumps(found)), 256 * 1024)

    def test_links_to_the_pages_follow_the_gateways_address(self):
        values = ["prometheusRule.enabled=true", "dashboards.enabled=true", "gateway.publicUrl=https://m.example"]
        for found in of_kind(render(*values), "PrometheusRule", "ConfigMap"):
            self.assertIn("https://m.example/findings", json.dumps(found))
            self.assertNotIn("127.0.0.1", json.dumps(found))

    def test_the_rules_follow_the_clusters_name_and_the_runbooks_address(self):
        values = ["cluster=eu.1", "serviceMonitor.enabled=true", "prometheusRule.runbookUrl=https://wiki.example/r"]
        (monitor,) = of_kind(render(*values), "ServiceMonitor")
        (relabeling,) = monitor["spec"]["endpoints"][0]["relabelings"]
        self.assertEqual((relabeling["targetLabel"], relabeling["replacement"]), ("muster_cluster", "eu.1"))
        for rule in self.rules(*values)["groups"][0]["rules"]:
            self.assertEqual(set(re.findall(r'muster_cluster="(.*?)"', rule["expr"])), {"eu.1"}, rule)
            if "alert" in rule:
                self.assertEqual(rule["annotations"]["runbook_url"], f"https://wiki.example/r#{rule['alert'].lower()}")

    def test_a_service_that_is_not_deployed_does_not_make_muster_blind(self):
        for values, missing in [
            (VARIANTS[2], "machine-health"),
            (["services.build-tracker.replicas=0"], "build-tracker"),
        ]:
            rules = self.rules(*values)["groups"][0]["rules"]
            watched = {rule["labels"]["component"] for rule in rules if rule.get("record") == "muster:blind"}
            self.assertEqual(watched, {"build-tracker", "worker-registry", "machine-health"} - {missing})

    def test_traces_scrapes_and_grafanas_sql_get_through(self):
        objects = render(
            "traces.endpoint=http://tempo:4318",
            "networkPolicy.scrapers[0].podSelector.matchLabels.app=prometheus",
            "networkPolicy.databaseClients[0].podSelector.matchLabels.app=grafana",
        )
        policies = {found["metadata"]["name"]: found["spec"] for found in of_kind(objects, "NetworkPolicy")}

        def admits(name, port, app):
            rule = next(rule for rule in policies[name]["ingress"] if rule["ports"][0]["port"] == port)
            return {"podSelector": {"matchLabels": {"app": app}}} in rule["from"]

        self.assertTrue(admits("muster-postgres", 5432, "grafana"))
        self.assertFalse(admits("muster-postgres", 5432, "prometheus"))
        for deployment in of_kind(objects, "Deployment"):
            name = deployment["metadata"]["name"]
            (container,) = pod_of(objects, name)["containers"]
            self.assertIn({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://tempo:4318"}, container["env"])
            self.assertEqual(policies[name]["policyTypes"], ["Ingress"])
            admin = next(port["containerPort"] for port in container["ports"] if port["name"] == "admin")
            self.assertTrue(admits(name, admin, "prometheus"))


class Compose(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        text = run("docker-compose", "--file", ROOT / "docker-compose.yml", "config", "--format=json")
        cls.services = json.loads(text)["services"]

    def mounted(self, service, target):
        return next(Path(found["source"]) for found in self.services[service]["volumes"] if found["target"] == target)

    def test_every_image_is_pinned_and_every_mounted_file_is_there(self):
        for name, service in self.services.items():
            self.assertRegex(service["image"], r":v?\d+(\.\d+)+$")
            for volume in service.get("volumes", []):
                if volume["type"] == "bind" and volume["target"] != "/etc/muster/kubeconfig":
                    self.assertTrue(Path(volume["source"]).exists(), (name, volume))

    def test_each_service_is_scraped_and_sends_its_traces_to_tempo(self):
        scraping = self.mounted("prometheus", "/etc/prometheus/prometheus.yml")
        run("promtool", "check", "config", scraping)
        targets = yaml.safe_load(scraping.read_text())["scrape_configs"][0]["static_configs"]
        tempo = yaml.safe_load(self.mounted("tempo", "/etc/tempo.yaml").read_text())
        receiver = tempo["distributor"]["receivers"]["otlp"]["protocols"]["http"]["endpoint"]
        self.assertEqual(len(targets), 7)
        for target in targets:
            name = target["labels"]["job"]
            settings = self.services[name]["environment"]
            self.assertEqual(target["targets"], [settings["MUSTER_ADMIN_LISTEN"].replace("0.0.0.0", name)])
            self.assertEqual(settings["OTEL_EXPORTER_OTLP_ENDPOINT"], receiver.replace("0.0.0.0", "http://tempo"))

    def test_grafana_has_the_dashboards_and_the_data_sources_that_they_ask_for(self):
        def provisioned(kind):
            return yaml.safe_load(self.mounted("grafana", f"/etc/grafana/provisioning/{kind}/muster.yaml").read_text())

        folder = self.mounted("grafana", provisioned("dashboards")["providers"][0]["options"]["path"])
        asked = {
            (variable["query"], variable["current"]["value"])
            for file in folder.iterdir()
            for variable in json.loads(file.read_text())["templating"]["list"]
            if variable["type"] == "datasource"
        }
        self.assertEqual(asked, {(found["type"], found["uid"]) for found in provisioned("datasources")["datasources"]})

    def test_it_is_valid_runs_every_service_and_publishes_only_on_loopback(self):
        services = self.services
        served = {name for name, service in services.items() if service.get("command") == ["serve", name]}
        self.assertEqual(len(served), 7)
        self.assertEqual(
            {port["host_ip"] for service in services.values() for port in service.get("ports", [])}, {"127.0.0.1"}
        )
