{{/* Short enough that the longest suffix still makes a DNS label. */}}
{{- define "muster.name" -}}
{{- $plain := ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) -}}
{{- .Values.fullnameOverride | default $plain | trunc 36 | trimSuffix "-" -}}
{{- end -}}

{{/* The services that are deployed, with their ports. The kube-watcher has no API, and the gateway's port is for the web too. */}}
{{- define "muster.services" -}}
state-store: {grpc: 7400, admin: 7410}
worker-registry: {grpc: 7401, admin: 7411, public: true}
build-tracker: {grpc: 7402, admin: 7412, public: true}
{{- if not .Values.watch.namespaceScoped }}
machine-health: {grpc: 7403, admin: 7413, public: true}
{{- end }}
findings: {grpc: 7404, admin: 7415, public: true}
kube-watcher: {admin: 7414}
{{- if (include "muster.gateway" . | fromYaml).enabled }}
gateway: {web: 7480, admin: 7416}
{{- end }}
{{- end -}}

{{/* The values under `gateway`. An upgrade with --reuse-values from a chart that had none gets these defaults. */}}
{{- define "muster.gateway" -}}
{{- $gateway := dict "enabled" true "tls" true "oidc" dict "ingress" dict -}}
{{- range $key, $value := .Values.gateway }}{{ $_ := set $gateway $key $value }}{{ end -}}
{{- $_ := set $gateway "oidc" (mergeOverwrite (dict "scopes" (list "email" "profile")) $gateway.oidc) -}}
{{- $_ := set $gateway "tls" (and $gateway.tls (ne .Values.tls.mode "none")) -}}
{{- if and $gateway.ingress.enabled (not $gateway.publicUrl) -}}
{{- $_ := set $gateway "publicUrl" (printf "https://%s" $gateway.ingress.host) -}}
{{- end -}}
{{ toYaml $gateway }}
{{- end -}}

{{/*
The values under `services.NAME`. Takes a list of the root and the service. An upgrade with --reuse-values from a chart
that had no findings and no gateway brings no values for them, so their resources are repeated here from values.yaml.
*/}}
{{- define "muster.serviceValues" -}}
{{- $own := get (first .).Values.services (last .) | default dict -}}
{{- /* With both keys the defaults are already in, and a limit that the user has removed must stay removed. */ -}}
{{- $hasDefaults := and (hasKey $own "env") (hasKey $own "resources") -}}
{{- if and (has (last .) (list "findings" "gateway")) (not $hasDefaults) -}}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "512Mi") -}}
{{- $own = mergeOverwrite (dict "resources" $resources) $own -}}
{{- end -}}
{{ toYaml $own }}
{{- end -}}

{{/* The templates below take a list of the root and a component. */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "muster.metadata" -}}
name: {{ include "muster.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "muster.labels" . | nindent 2 }}
{{- end -}}

{{- define "muster.host" -}}
{{ include "muster.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{- define "muster.url" -}}
{{- $ports := get (include "muster.services" (first .) | fromYaml) (last .) -}}
{{ eq (first .).Values.tls.mode "none" | ternary "http" "https" }}://{{ include "muster.host" . }}:{{ $ports.grpc }}
{{- end -}}

{{- define "muster.tlsSecret" -}}
{{- /* cert-manager's Secret is not Helm's, and would be in the way of a generated one of the same name. */ -}}
{{- $suffix := eq .Values.tls.mode "cert-manager" | ternary "issued-tls" "tls" -}}
{{ eq .Values.tls.mode "secret" | ternary .Values.tls.secretName (printf "%s-%s" (include "muster.name" .) $suffix) }}
{{- end -}}

{{/* What the services' certificate is for, comma-separated. */}}
{{- define "muster.tlsHosts" -}}
{{- $hosts := list -}}
{{- range $service, $ports := include "muster.services" . | fromYaml -}}
{{- if or $ports.grpc $ports.web -}}
{{- $host := include "muster.host" (list $ $service) -}}
{{- $hosts = concat $hosts (list (trimSuffix ".svc" $host) $host (printf "%s.%s" $host $.Values.tls.clusterDomain)) -}}
{{- end -}}
{{- end -}}
{{ concat $hosts .Values.tls.extraHosts | join "," }}
{{- end -}}

{{/* The namespace whose UID tells this cluster from others. */}}
{{- define "muster.identityNamespace" -}}
{{ ternary .Release.Namespace "kube-system" .Values.watch.namespaceScoped }}
{{- end -}}

{{/* Where a service may write, comma-separated. */}}
{{- define "muster.managed" -}}
{{- $manage := (first .).Values.manage -}}
{{ eq (last .) "machine-health" | ternary $manage.machineNamespaces $manage.namespaces | join "," }}
{{- end -}}

{{/* The Secret whose key routes.yaml has the routes of notifications. Empty if there are none. */}}
{{- define "muster.routesSecret" -}}
{{- $notify := .Values.notify | default dict -}}
{{- /* A missing value would be included as the text "<no value>". */ -}}
{{- if or $notify.webhookUrl $notify.routes }}{{ include "muster.name" . }}-routes{{ else }}{{ $notify.existingSecret | default "" }}{{ end -}}
{{- end -}}
