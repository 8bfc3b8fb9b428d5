# The name of this cluster in the records. Clusters that share a database each need their own.
cluster: default

image:
  repository: muster
  # The chart's appVersion if empty. A digest, if given, wins.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Of each service. With two, a standby takes over from a leader that stops or dies. The bundled Postgres has none.
replicas: 1

watch:
  # The namespaces to watch. Empty for all.
  namespaces: []
  # Takes no right outside those namespaces, except to review tokens. There is then no machine-health.
  namespaceScoped: false
  # Optional sources to turn off. The watcher then gets no right to them. Choose from builds,
  # certificatesigningrequests, cronjobs, daemonsets, ephemeralrunners, infrastructuremachines, jobsets, nodeclaims,
  # pipelineruns, rollouts, runners, taskruns, workflows and workloads.
  skip: []

logs:
  # Stores the end of the log of each container that fails. The watcher then gets the right to read pods/log.
  capture: true

manage:
  # Where Muster may run builds and scale pools. Each must exist and be watched, and none may be Muster's own.
  namespaces: []
  # Where Muster may claim and wipe BareMetalHosts. This also lets it drain and delete any Node, so it cannot go with
  # watch.namespaceScoped.
  machineNamespaces: []
  # Where Muster may run tracked Jobs, PipelineRuns and Workflows again. It gets the right to create those there.
  retryNamespaces: []

notify:
  # A Slack webhook, an Alertmanager or any other URL that is told of every problem. It is kept in a Secret.
  webhookUrl: ""
  # json, slack or alertmanager. If empty, slack or alertmanager if the URL shows it, and otherwise json.
  format: ""
  # More routes, each as in a routes file.
  routes: []
  # Instead of all the above: a Secret of your own with the key routes.yaml.
  existingSecret: ""

auth:
  # kubernetes, or none to serve anyone who can reach the ports.
  mode: kubernetes
  # Binds the services to system:auth-delegator. Turn it off if an administrator does that for you.
  bindDelegator: true
  # Adds the viewer and operator roles to Kubernetes' view, edit and admin roles.
  aggregateRoles: false

tls:
  # generate, secret, cert-manager, or none where a mesh encrypts the traffic.
  mode: generate
  # For the mode secret: a Secret with tls.crt, tls.key and ca.crt.
  secretName: ""
  # For the mode cert-manager: an issuer whose certificates come with a ca.crt.
  issuerRef: {}
  # More names or addresses for the certificate.
  extraHosts: []
  clusterDomain: cluster.local

# The pages, and the whole API on one port.
gateway:
  enabled: true
  # Where people reach it, such as https://muster.example. If empty, the Ingress's host with https.
  publicUrl: ""
  # Its port speaks TLS like the others. Turn this off for an ingress controller that must speak plain HTTP to it.
  tls: true
  # The networks of the proxies before it, such as the ingress controller's pods. Limits then apply to each visitor.
  trustedProxies: []
  ingress:
    enabled: false
    className: ""
    host: ""
    # A Secret with the host's certificate. If empty, the controller uses its default one.
    tlsSecret: ""
    annotations: {}
  # Signing in through an issuer that the API server trusts. With none, people paste a token.
  oidc:
    issuer: ""
    clientId: ""
    # A Secret with the key client-secret, unless the client is public.
    existingSecret: ""
    scopes: [email, profile]
    # A Secret with the key ca.crt, if the issuer's certificate is not from a public authority.
    caSecret: ""

database:
  # A Secret with the URL of your own Postgres, 14 or later. If empty, the bundled one is used.
  existingSecret: ""
  urlKey: url
  # The key of a second URL, whose role owns the schema. The first then gets rights on data only.
  migrationUrlKey: ""
  # A Secret with the authority that signed your Postgres's certificate.
  caSecret: ""
  caKey: ca.crt
  # Unless the URL has an sslmode of its own.
  sslMode: verify-full

# The bundled Postgres, for trying Muster. It has one replica and no backups.
postgres:
  image: postgres:18.6
  persistence:
    enabled: true
    size: 8Gi
    storageClass: ""
  # The UID and group to run as. Not used on OpenShift, which picks its own.
  uid: 999
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Settings for every service, such as MUSTER_LOG or OTEL_EXPORTER_OTLP_HEADERS. A value that is a map is a valueFrom.
env: {}

# Each may also have its own `replicas`.
services:
  state-store:
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 512Mi}
    env: {}
  kube-watcher:
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 512Mi}
    env: {}
  worker-registry:
    resources:
      requests: {cpu: 25m, memory: 64Mi}
      limits: {memory: 1Gi}
    env: {}
  build-tracker:
    resources:
      requests: {cpu: 25m, memory: 64Mi}
      limits: {memory: 1Gi}
    env: {}
  machine-health:
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
    env: {}
  findings:
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 512Mi}
    env: {}
  gateway:
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 512Mi}
    env: {}

# The address that the services listen on. Use "[::]" in an IPv6 cluster.
listenHost: 0.0.0.0

# For every pod of the chart.
pod:
  labels: {}
  annotations: {}
  # For Muster's own pods, beside runAsNonRoot and the default seccomp profile. Any UID will do.
  securityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# A PodDisruptionBudget for each service, which lets one pod go at a time.
disruptionBudgets: true

networkPolicy:
  enabled: true
  # Who may call the gateway and the four public services, as NetworkPolicy peers. Empty for anyone.
  clients: []
  # Who may read the metrics. Empty for anyone.
  scrapers: []
  # Who may reach the bundled Postgres beside the state-store, such as Grafana.
  databaseClients: []

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# The alerts, for Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
  # Where whoever is paged can read docs/runbooks.md.
  runbookUrl: docs/runbooks.md

# The dashboards, as a ConfigMap for Grafana's sidecar. One release for each Grafana is enough.
dashboards:
  enabled: false
  # The release's if empty.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

traces:
  # Where to send traces by OTLP. None are sent if it is empty.
  endpoint: ""

# The stem of every name. ClusterRoles are named by it too, so two releases in one cluster need different ones.
fullnameOverride: ""
