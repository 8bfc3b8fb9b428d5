# The Prometheus of docker-compose.yml. The rules and dashboards need `job` and `muster_cluster` on every target.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: muster
    static_configs:
      - {targets: ["state-store:7410"], labels: {job: state-store, muster_cluster: default}}
      - {targets: ["kube-watcher:7410"], labels: {job: kube-watcher, muster_cluster: default}}
      - {targets: ["worker-registry:7410"], labels: {job: worker-registry, muster_cluster: default}}
      - {targets: ["build-tracker:7410"], labels: {job: build-tracker, muster_cluster: default}}
      - {targets: ["machine-health:7410"], labels: {job: machine-health, muster_cluster: default}}
      - {targets: ["findings:7410"], labels: {job: findings, muster_cluster: default}}
      - {targets: ["gateway:7410"], labels: {job: gateway, muster_cluster: default}}
