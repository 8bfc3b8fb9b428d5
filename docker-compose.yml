# Muster beside a cluster instead of in it, with no authentication and so only on loopback. See docs/install.md.
# The pages are on port 7480, and Grafana is on port 3000. See docs/monitoring.md.
name: muster

x-muster: &muster
  image: muster:0.2.0
  pull_policy: never
  # Whoever can read the kubeconfig.
  user: "${MUSTER_UID:-1000}"
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [state-store]

x-settings: &settings
  KUBECONFIG: /etc/muster/kubeconfig
  MUSTER_ADMIN_LISTEN: 0.0.0.0:7410
  MUSTER_AUTH: none
  MUSTER_CONTEXT: "${MUSTER_CONTEXT:-}"
  MUSTER_MANAGE_NAMESPACES: "${MUSTER_MANAGE_NAMESPACES:-}"
  MUSTER_NAMESPACES: "${MUSTER_NAMESPACES:-}"
  MUSTER_PUBLIC_URL: http://127.0.0.1:7480
  MUSTER_STORE: http://state-store:7400
  OTEL_EXPORTER_OTLP_ENDPOINT: http://tempo:4318

x-kubeconfig: &kubeconfig
  type: bind
  source: "${KUBECONFIG:-~/.kube/config}"
  target: /etc/muster/kubeconfig
  read_only: true

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    # A parallel query or vacuum can need more than the 64 MB that a container gets.
    shm_size: 256mb
    environment: {POSTGRES_USER: muster, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:-muster}"}
    ports: ["127.0.0.1:7432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1, --username=muster], interval: 5s, start_period: 5m}

  state-store:
    <<: *muster
    build: {context: ., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [serve, state-store]
    depends_on: [postgres]
    environment:
      <<: *settings
      MUSTER_LISTEN: 0.0.0.0:7400
      DATABASE_URL: postgres://muster@postgres/muster
      PGPASSWORD: "${POSTGRES_PASSWORD:-muster}"
    ports: ["127.0.0.1:7400:7400"]

  kube-watcher:
    <<: *muster
    command: [serve, kube-watcher]
    environment: *settings
    volumes: [*kubeconfig]

  worker-registry:
    <<: *muster
    command: [serve, worker-registry]
    environment: {<<: *settings, MUSTER_LISTEN: "0.0.0.0:7401"}
    ports: ["127.0.0.1:7401:7401"]
    volumes: [*kubeconfig]

  build-tracker:
    <<: *muster
    command: [serve, build-tracker]
    environment: {<<: *settings, MUSTER_LISTEN: "0.0.0.0:7402"}
    ports: ["127.0.0.1:7402:7402"]
    volumes: [*kubeconfig]

  machine-health:
    <<: *muster
    command: [serve, machine-health]
    environment: {<<: *settings, MUSTER_LISTEN: "0.0.0.0:7403"}
    ports: ["127.0.0.1:7403:7403"]
    volumes: [*kubeconfig]

  findings:
    <<: *muster
    command: [serve, findings]
    environment: {<<: *settings, MUSTER_LISTEN: "0.0.0.0:7404", MUSTER_WEBHOOK_URL: "${MUSTER_WEBHOOK_URL:-}"}
    ports: ["127.0.0.1:7404:7404"]

  gateway:
    <<: *muster
    command: [serve, gateway]
    environment:
      <<: *settings
      MUSTER_LISTEN: 0.0.0.0:7480
      MUSTER_BUILDS_URL: http://build-tracker:7402
      MUSTER_FINDINGS_URL: http://findings:7404
      MUSTER_MACHINES_URL: http://machine-health:7403
      MUSTER_WORKERS_URL: http://worker-registry:7401
    ports: ["127.0.0.1:7480:7480"]

  tempo:
    image: grafana/tempo:3.0.3
    restart: unless-stopped
    command: [-target=all, -config.file=/etc/tempo.yaml]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./deploy/grafana/tempo.yaml:/etc/tempo.yaml:ro", "tempo:/var/tempo"]

  prometheus:
    image: prom/prometheus:v3.7.3
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/grafana/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/muster/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  # Makes Grafana's login to Postgres, and ends.
  reader:
    image: postgres:18.6
    command: [psql, --host=postgres, --username=muster, --file=/reader.sql]
    depends_on: {postgres: {condition: service_healthy}}
    environment: {PGPASSWORD: "${POSTGRES_PASSWORD:-muster}", READER_PASSWORD: "${READER_PASSWORD:-reader}"}
    volumes: ["./deploy/grafana/reader.sql:/reader.sql:ro"]

  grafana:
    image: grafana/grafana:13.0.1
    restart: unless-stopped
    depends_on: {reader: {condition: service_completed_successfully}}
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/muster/dashboards/muster-overview.json
      GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:-muster}"
      READER_PASSWORD: "${READER_PASSWORD:-reader}"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/muster.yaml:ro
      - ./deploy/grafana/providers.yaml:/etc/grafana/provisioning/dashboards/muster.yaml:ro
      - ./deploy/helm/muster/files/dashboards:/etc/muster/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  grafana:
  prometheus:
  tempo:
  postgres:
