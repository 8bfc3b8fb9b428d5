{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $watch := .Values.watch }}
{{- $services := include "muster.services" . | fromYaml }}
{{- $identity := include "muster.identityNamespace" . }}
{{- $identify := list (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list $identity) "verbs" (list "get")) }}
{{- $lease := printf "%s-effects" (include "muster.name" .) }}
{{- $useLease := deepCopy (first $rules.effectsLease) | merge (dict "resourceNames" (list $lease)) }}
{{- $mark := prepend (rest $rules.effectsLease) $useLease }}
{{- $retried := .Values.manage.retryNamespaces | default list }}

{{- $optional := dict }}
{{- range $section := list "watchOptional" "watchOptionalMachines" "watchOptionalNodes" "retry" }}
{{- $granted := list }}
{{- range get $rules $section }}
{{- $isGrantable := or (not $watch.namespaceScoped) (not .apiVersions) }}
{{- range .apiVersions }}{{ $isGrantable = or $isGrantable ($.Capabilities.APIVersions.Has .) }}{{ end }}
{{- if and $isGrantable (not (has (.name | default (first .resources)) ($watch.skip | default list))) }}
{{- $granted = append $granted (omit . "apiVersions" "name") }}
{{- end }}
{{- end }}
{{- $_ := set $optional $section $granted }}
{{- end }}

{{- range $service, $_ := $services }}
{{- include "muster.account" (list $ $service) }}
{{- $managed := include "muster.managed" (list $ $service) | splitList "," | compact }}
{{- if and (hasKey $rules.managed $service) (or $managed (eq $service "kube-watcher") (and $retried (eq $service "build-tracker"))) }}
{{- /* A namespace counts as being in itself, so a Role is enough to get it. */}}
{{- $where := ternary $identity "" $watch.namespaceScoped }}
{{- include "muster.role" (dict "root" $ "name" (printf "%s-identify" $service) "account" $service "namespace" $where "rules" $identify) }}
{{- range $managed }}
{{- include "muster.role" (dict "root" $ "name" (printf "%s-manage" $service) "account" $service "namespace" . "rules" (get $rules.managed $service)) }}
{{- end }}
{{- if ne $service "kube-watcher" }}
{{- include "muster.role" (dict "root" $ "name" (printf "%s-mark" $service) "account" $service "namespace" $.Release.Namespace "rules" $mark) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $retried }}
{{- include "muster.role" (dict "root" $ "name" "build-tracker-retry" "account" "build-tracker" "namespace" . "rules" $optional.retry) }}
{{- end }}

{{- if or .Values.manage.namespaces .Values.manage.machineNamespaces $retried }}
---
# The services mark here how far they have come in writing to the cluster. It shows them if the database has lost commits.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "muster.metadata" (list . "effects") | nindent 2 }}
{{- end }}

{{- range $watch.namespaces | default (list "") }}
{{- $ofMachines := concat $rules.watchMachines $optional.watchOptionalMachines }}
{{- $watched := ternary list $ofMachines $watch.namespaceScoped | concat $rules.watch $optional.watchOptional }}
{{- if include "muster.capturesLogs" $ }}{{ $watched = concat $watched $rules.captureLogs }}{{ end }}
{{- include "muster.role" (dict "root" $ "name" "kube-watcher" "account" "kube-watcher" "namespace" . "rules" $watched) }}
{{- end }}
{{- if not $watch.namespaceScoped }}
{{- include "muster.role" (dict "root" . "name" "kube-watcher-nodes" "account" "kube-watcher" "namespace" "" "rules" (concat $rules.watchNodes $optional.watchOptionalNodes)) }}
{{- end }}
{{- if .Values.manage.machineNamespaces }}
{{- include "muster.role" (dict "root" . "name" "machine-health-drain" "account" "machine-health" "namespace" "" "rules" $rules.drain) }}
{{- end }}

{{- if and (eq .Values.auth.mode "kubernetes") .Values.auth.bindDelegator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "muster.name" . }}-{{ .Release.Namespace }}-auth-delegator
  labels:
    {{- include "muster.labels" (list . "") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  {{- range $service, $ports := $services }}
  {{- if $ports.grpc }}
  - {kind: ServiceAccount, name: {{ include "muster.name" $ }}-{{ $service }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
  {{- end }}
{{- end }}
