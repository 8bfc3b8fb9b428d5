//! Routes, with Debian's real Alertmanager as one of them.

use muster_sandbox::{Port, Program};

use super::*;
use crate::harness::{curl, debian, run};

struct Alertmanager {
    _program: Program,
    port: Port,
}

impl Alertmanager {
    async fn start(lab: &Lab) -> Self {
        let (sandbox, port) = (&lab.backend.wiring.sandbox, Port::any().unwrap());
        let found = debian::find(sandbox, "prometheus-alertmanager", "usr/bin/prometheus-alertmanager").await;
        let settings = sandbox.files().join("alertmanager.yaml");
        std::fs::write(&settings, "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n").unwrap();
        // Debian's build has the path of its templates built in. The copy has a relative one of the same length, so that
        // it also runs where the package is only unpacked.
        let (copy, root) = (sandbox.files().join("alertmanager"), found.path.ancestors().nth(3).unwrap());
        let mut relocate = Program::new(sandbox, "relocate", "sh");
        let script = r#"LC_ALL=C sed 's,/usr/share/prometheus,usr//share/prometheus,g' "$0" >"$1" && chmod +x "$1""#;
        relocate.command.args(["-ec", script]).args([&found.path, &copy]);
        relocate.run().await.unwrap();

        let mut program = Program::new(sandbox, "alertmanager", copy);
        program.command.current_dir(root).args(["--cluster.listen-address=", "--storage.path"]).arg(sandbox.files());
        program.command.arg(format!("--web.listen-address={port}")).arg("--config.file").arg(settings);
        program.start().unwrap();
        let ready = format!("{}/-/ready", port.url());
        program.wait_until(async || curl(&ready, &[]).await.status == 200).await.unwrap();
        Self { _program: program, port }
    }

    /// The open alerts about the thing of this name.
    async fn alerts(&self, name: &str) -> Vec<Value> {
        let answer = curl(&format!("{}/api/v2/alerts?filter=name%3D%22{name}%22", self.port.url()), &[]).await;
        answer.json().as_array().unwrap().clone()
    }
}

#[tokio::test]
async fn each_route_is_told_what_it_asks_for_and_a_dead_one_holds_up_no_other() {
    let (mut lab, webhook) = (Lab::start().await, Webhook::start().await);
    let alertmanager = Alertmanager::start(&lab).await;
    let (url, alerts_url) = (&webhook.url, alertmanager.port.url());
    let routes = format!(
        "routes:
  - {{name: dead, url: '{url}/moved?key=hunter2'}}
  - {{name: owners, url: '{url}/owners', labels: team=web, classes: [WORKLOAD], failing_lines: true}}
  - {{name: all, url: '{url}/all', secret: whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw}}
  - {{name: platform, url: '{alerts_url}/api/v2/alerts', classes: [INFRASTRUCTURE]}}
"
    );
    let path = lab.write_routes(&routes);
    lab.set(Service::Findings, "MUSTER_NOTIFY_DELAY", "1s");
    lab.start_findings().await;

    let mut job =
        manifests::job("unit", &[("run-for", "0s"), ("exit-code", "1"), ("log", "error: the total is wrong\n")]);
    job["metadata"]["labels"] = json!({"team": "web"});
    lab.create(&job).await;
    webhook.told("/owners", &["default/unit", "WORKLOAD", "the total is wrong"]).await;
    let signed = webhook.told("/all", &["default/unit"]).await;
    assert!(signed.headers.contains_key("webhook-signature") && signed.body["data"]["failing_lines"].is_null());

    alertmanager_takes_repeats_and_resolves_an_alert(&lab, &alertmanager, &webhook).await;
    assert_eq!(alertmanager.alerts("unit").await, [] as [Value; 0]);
    assert_eq!(webhook.sent_to("/owners").len(), 1);

    let status = lab.muster_until("get notifications --output=json", "follows no redirect").await;
    assert!(!status.out.contains("hunter2") && !status.out.contains("the total is wrong"));
    let tried = run(&[("MUSTER_NOTIFY_FILE", path)], "notify test", "").await.says(1, &["dead", "307", "platform"]);
    assert!(!format!("{tried:?}").contains("hunter2") && webhook.sent_to("/elsewhere").is_empty());
    assert_eq!(alertmanager.alerts("test").await.len(), 1);

    lab.write_routes(&format!("{routes}  - {{name: late, url: hunter2}}\n"));
    webhook.told("/all", &["bad-routes", "line 6: url is not"]).await;

    // The alert about the routes file stays open while the store is down.
    until(async || alertmanager.alerts("bad-routes").await, |alerts| alerts.len() == 1).await;
    lab.backend.postgres.program.kill();
    webhook.told("/all", &["store-down", "problem.opened"]).await;
    let told_time = jiff::Timestamp::now();
    let update_time = |alert: &Value| alert["updatedAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    until(
        async || alertmanager.alerts("bad-routes").await,
        |alerts| alerts.iter().any(|it| update_time(it) > told_time),
    )
    .await;
    lab.backend.postgres.start().await.unwrap();
    webhook.told("/all", &["store-down", "problem.resolved"]).await;
    assert!(!lab.findings.program.output().contains("hunter2"));
}

async fn alertmanager_takes_repeats_and_resolves_an_alert(lab: &Lab, alertmanager: &Alertmanager, webhook: &Webhook) {
    let node = lab.create(&manifests::node("sick", None)).await;
    lab.catch_up().await;
    let set_unready_for =
        async |time| lab.patch(&node, json!({"status": manifests::node("sick", time)["status"]})).await;
    set_unready_for(Some(std::time::Duration::ZERO)).await;
    let first = until(async || alertmanager.alerts("sick").await, |alerts| alerts.len() == 1).await.remove(0);
    assert!(first["annotations"]["description"].as_str().unwrap().contains("container runtime is down"), "{first}");
    let is_renewed = |alerts: &Vec<Value>| matches!(&alerts[..], [only] if only["endsAt"] != first["endsAt"]);
    until(async || alertmanager.alerts("sick").await, is_renewed).await;

    // An alert would also go by itself, once its time is over. So the test waits only until the end has been delivered.
    set_unready_for(None).await;
    webhook.told("/all", &["sick", "problem.resolved"]).await;
    let delivered = "SELECT count(*) FROM notifications
                     WHERE route = 'platform' AND about_name = 'sick' AND resolves AND phase = 'DELIVERED'";
    let mut sql = lab.backend.sql().await;
    until(async || sqlx::query_scalar(delivered).fetch_one(&mut sql).await.unwrap(), |count: &i64| *count == 1).await;
    assert_eq!(alertmanager.alerts("sick").await, [] as [Value; 0]);
}
