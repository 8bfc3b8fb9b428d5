{{/* Where every pod of the chart may run, and what it pulls with. */}}
{{- define "muster.placement" -}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values.pod $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes the fields to add to the restricted ones. */}}
{{- define "muster.podSecurity" -}}
securityContext: {{ mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) . | toJson }}
{{- end -}}

{{- define "muster.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* What every container that runs the muster binary has. */}}
{{- define "muster.container" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default .Chart.AppVersion | toJson | trimAll "\"" -}}
image: {{ ternary (printf "%s:%s" $image.repository $tag) (printf "%s@%s" $image.repository $image.digest) (empty $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{ include "muster.containerSecurity" . }}
{{- end -}}

{{- define "muster.smallResources" -}}
resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 128Mi}}
{{- end -}}

{{/* The metadata of a pod. Takes a list of the root and a component. */}}
{{- define "muster.podMetadata" -}}
labels: {{ merge (include "muster.labels" . | fromYaml) (first .).Values.pod.labels | toJson }}
{{- with (first .).Values.pod.annotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end -}}

{{/*
The token that only Muster accepts, and the certificates. Takes a list of the root and whether the pod serves.
A pod does not start until the keys that are named here exist, which is how it waits for a generated Secret.
*/}}
{{- define "muster.identityVolume" -}}
- name: identity
  projected:
    sources:
      - serviceAccountToken: {audience: muster.dev, expirationSeconds: 3600, path: token}
      {{- if ne (first .).Values.tls.mode "none" }}
      - secret:
          name: {{ include "muster.tlsSecret" (first .) | quote }}
          items:
            {{- range last . | ternary (list "ca.crt" "tls.crt" "tls.key") (list "ca.crt") }}
            - {key: {{ . }}, path: {{ . }}}
            {{- end }}
      {{- end }}
{{- end -}}

{{/* A service's settings, before the user's. Takes a list of the root and the service. */}}
{{- define "muster.settings" -}}
{{- $root := first . -}}
{{- $service := last . -}}
{{- $values := $root.Values -}}
{{- $ports := get (include "muster.services" $root | fromYaml) $service -}}
MUSTER_CLUSTER: {{ $values.cluster | quote }}
MUSTER_ADMIN_LISTEN: "{{ $values.listenHost }}:{{ $ports.admin }}"
MUSTER_IDENTITY_NAMESPACE: {{ include "muster.identityNamespace" $root | quote }}
MUSTER_STORE: {{ include "muster.url" (list $root "state-store") }}
MUSTER_STORE_FALLBACK: http://{{ include "muster.host" (list $root "state-store-unready") }}:7400
MUSTER_TOKEN_FILE: /etc/muster/identity/token
{{- with $values.traces.endpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote . }}
{{- end }}
{{- if ne $values.tls.mode "none" }}
MUSTER_TLS_CA: /etc/muster/identity/ca.crt
{{- if $ports.grpc }}
MUSTER_TLS_CERT: /etc/muster/identity/tls.crt
MUSTER_TLS_KEY: /etc/muster/identity/tls.key
{{- end }}
{{- end }}
{{- if $ports.grpc }}
MUSTER_LISTEN: "{{ $values.listenHost }}:{{ $ports.grpc }}"
MUSTER_AUTH: {{ $values.auth.mode }}
{{- end }}
{{- if eq $service "state-store" }}
MUSTER_MIGRATIONS: wait
MUSTER_SERVICE_ACCOUNTS: {{ $root.Release.Namespace }}/{{ include "muster.name" $root }}
{{- else if eq $service "findings" }}
{{- if include "muster.routesSecret" $root }}
MUSTER_NOTIFY_FILE: /etc/muster/notify/routes.yaml
{{- end }}
{{- else }}
MUSTER_MANAGE_NAMESPACES: {{ include "muster.managed" . | quote }}
{{- end }}
{{- if $ports.public }}
MUSTER_EFFECTS_LEASE: {{ $root.Release.Namespace }}/{{ include "muster.name" $root }}-effects
{{- $gateway := include "muster.gateway" $root | fromYaml }}
{{- if $gateway.enabled }}
MUSTER_GATEWAY_ACCOUNT: {{ $root.Release.Namespace }}/{{ include "muster.name" $root }}-gateway
{{- end }}
{{- with $gateway.publicUrl }}
MUSTER_PUBLIC_URL: {{ quote . }}
{{- end }}
{{- end }}
{{- if and (eq $service "build-tracker") $values.manage.retryNamespaces }}
MUSTER_RETRY_NAMESPACES: {{ join "," $values.manage.retryNamespaces | quote }}
{{- end }}
{{- if and (has $service (list "kube-watcher" "build-tracker")) $values.watch.skip }}
MUSTER_SKIP_SOURCES: {{ join "," $values.watch.skip | quote }}
{{- end }}
{{- if eq $service "kube-watcher" }}
MUSTER_NAMESPACES: {{ join "," $values.watch.namespaces | quote }}
MUSTER_CAPTURE_LOGS: {{ include "muster.capturesLogs" $root | default "false" | quote }}
{{- /* The watcher captures logs only where these services keep records, so it needs their selectors too. */}}
{{- range $other := list "build-tracker" "worker-registry" }}
{{- range $name, $value := (get $values.services $other).env }}
{{- if has $name (list "MUSTER_BUILD_SELECTOR" "MUSTER_BUILD_POD_SELECTOR" "MUSTER_WORKER_SELECTOR") }}
{{ $name }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq $values.tls.mode "generate" }}
MUSTER_HASH_KEY: {secretKeyRef: {name: {{ include "muster.tlsSecret" $root | quote }}, key: hash-key}}
{{- end }}
MUSTER_SKIP_MACHINES: {{ $values.watch.namespaceScoped | quote }}
{{- end }}
{{- end -}}

{{/* The gateway's settings, before the user's. It is told nothing of the store. */}}
{{- define "muster.gatewaySettings" -}}
{{- $gateway := include "muster.gateway" . | fromYaml -}}
{{- $host := include "muster.host" (list . "gateway") -}}
MUSTER_LISTEN: "{{ .Values.listenHost }}:7480"
MUSTER_ADMIN_LISTEN: "{{ .Values.listenHost }}:7416"
MUSTER_AUTH: {{ .Values.auth.mode }}
MUSTER_ALLOWED_HOSTS: {{ list (include "muster.name" . | printf "%s-gateway") (trimSuffix ".svc" $host) $host (printf "%s.%s" $host .Values.tls.clusterDomain) | join "," }}
MUSTER_BUILDS_URL: {{ include "muster.url" (list . "build-tracker") }}
MUSTER_WORKERS_URL: {{ include "muster.url" (list . "worker-registry") }}
MUSTER_FINDINGS_URL: {{ include "muster.url" (list . "findings") }}
MUSTER_MACHINES_URL: {{ if .Values.watch.namespaceScoped }}none{{ else }}{{ include "muster.url" (list . "machine-health") }}{{ end }}
MUSTER_TOKEN_FILE: /etc/muster/identity/token
{{- with .Values.traces.endpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote . }}
{{- end }}
{{- if ne .Values.tls.mode "none" }}
MUSTER_TLS_CA: /etc/muster/identity/ca.crt
{{- end }}
{{- if $gateway.tls }}
MUSTER_TLS_CERT: /etc/muster/identity/tls.crt
MUSTER_TLS_KEY: /etc/muster/identity/tls.key
{{- end }}
{{- with $gateway.publicUrl }}
MUSTER_PUBLIC_URL: {{ quote . }}
{{- end }}
{{- with $gateway.trustedProxies }}
MUSTER_TRUSTED_PROXIES: {{ join "," . | quote }}
{{- end }}
{{- with $oidc := $gateway.oidc }}
{{- if $oidc.issuer }}
MUSTER_OIDC_ISSUER: {{ quote $oidc.issuer }}
MUSTER_OIDC_CLIENT_ID: {{ quote $oidc.clientId }}
{{- with $oidc.scopes }}
MUSTER_OIDC_SCOPES: {{ join "," . | quote }}
{{- end }}
{{- with $oidc.existingSecret }}
MUSTER_OIDC_CLIENT_SECRET: {secretKeyRef: {name: {{ quote . }}, key: client-secret}}
{{- end }}
{{- if $oidc.caSecret }}
MUSTER_OIDC_CA: /etc/muster/oidc/ca.crt
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* "true" if the watcher captures logs, and empty if logs.capture or the setting MUSTER_CAPTURE_LOGS turns that off. */}}
{{- define "muster.capturesLogs" -}}
{{- $capture := dig "capture" true (.Values.logs | default dict) -}}
{{- range $given := list .Values.env (get .Values.services "kube-watcher").env -}}
{{- $capture = dig "MUSTER_CAPTURE_LOGS" $capture ($given | default dict) -}}
{{- end -}}
{{- if not (has (toString $capture | lower) (list "0" "f" "false" "n" "no" "off")) }}true{{ end -}}
{{- end -}}

{{/* A service's env. Takes a list of the root and the service. */}}
{{- define "muster.env" -}}
{{- $values := (first .).Values -}}
{{- $settings := eq (last .) "gateway" | ternary (include "muster.gatewaySettings" (first .)) (include "muster.settings" .) | fromYaml -}}
{{- range $given := list $values.env (include "muster.serviceValues" . | fromYaml).env -}}
{{- range $name, $value := $given }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- end -}}
{{- range $name, $value := $settings }}
- name: {{ $name | quote }}
  {{- if kindIs "map" $value }}
  valueFrom: {{ toJson $value }}
  {{- else }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* How to reach Postgres. Takes a list of the root and whether it is for migrating. */}}
{{- define "muster.databaseEnv" -}}
{{- $root := first . -}}
{{- $database := $root.Values.database -}}
{{- if $database.existingSecret -}}
- {name: PGSSLMODE, value: {{ $database.sslMode }}}
- name: DATABASE_URL
  valueFrom: {secretKeyRef: {name: {{ quote $database.existingSecret }}, key: {{ quote $database.urlKey }}}}
{{- if and (last .) $database.migrationUrlKey }}
- name: MUSTER_MIGRATION_DATABASE_URL
  valueFrom: {secretKeyRef: {name: {{ quote $database.existingSecret }}, key: {{ quote $database.migrationUrlKey }}}}
{{- end }}
{{- else -}}
{{- $secret := printf "%s-postgres" (include "muster.name" $root) -}}
{{- $host := include "muster.host" (list $root "postgres") -}}
- {name: PGSSLMODE, value: verify-full}
- name: PASSWORD
  valueFrom: {secretKeyRef: {name: {{ $secret }}, key: password}}
- name: DATABASE_URL
  value: postgres://muster:$(PASSWORD)@{{ $host }}/muster
{{- if last . }}
- name: OWNER_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ $secret }}, key: owner-password}}
- name: MUSTER_MIGRATION_DATABASE_URL
  value: postgres://muster_owner:$(OWNER_PASSWORD)@{{ $host }}/muster
{{- end }}
{{- end }}
{{- if or $database.caSecret (not $database.existingSecret) }}
- {name: PGSSLROOTCERT, value: /etc/muster/database/ca.crt}
{{- end }}
{{- end -}}
