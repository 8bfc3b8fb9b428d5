{{- $database := .Values.database }}
{{- $gateway := include "muster.gateway" . | fromYaml }}
{{- range $service, $ports := include "muster.services" . | fromYaml }}
{{- $context := list $ $service }}
{{- $own := include "muster.serviceValues" $context | fromYaml }}
{{- $isStore := eq $service "state-store" }}
{{- $hasDatabaseCa := and $isStore (or $database.caSecret (not $database.existingSecret)) }}
{{- $mounts := list (dict "name" "identity" "mountPath" "/etc/muster/identity" "readOnly" true) }}
{{- if $hasDatabaseCa }}
{{- $mounts = append $mounts (dict "name" "database" "mountPath" "/etc/muster/database" "readOnly" true) }}
{{- end }}
{{- $issuerCa := and $ports.web $gateway.oidc.caSecret }}
{{- if $issuerCa }}
{{- $mounts = append $mounts (dict "name" "oidc" "mountPath" "/etc/muster/oidc" "readOnly" true) }}
{{- end }}
{{- $routes := and (eq $service "findings") (include "muster.routesSecret" $) }}
{{- if $routes }}
{{- $mounts = append $mounts (dict "name" "notify" "mountPath" "/etc/muster/notify" "readOnly" true) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" $context | nindent 2 }}
spec:
  replicas: {{ hasKey $own "replicas" | ternary $own.replicas $.Values.replicas | int }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- if $isStore }}
  # A migration may take any time, and must not be reported as a failed rollout.
  progressDeadlineSeconds: 2147483647
  {{- end }}
  selector:
    matchLabels:
      {{- include "muster.selector" $context | nindent 6 }}
  template:
    metadata:
      {{- include "muster.podMetadata" $context | nindent 6 }}
    spec:
      serviceAccountName: {{ include "muster.name" $ }}-{{ $service }}
      {{- if $ports.web }}
      # It never calls Kubernetes.
      automountServiceAccountToken: false
      {{- end }}
      {{- include "muster.placement" $ | nindent 6 }}
      {{- include "muster.podSecurity" $.Values.pod.securityContext | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "muster.selector" $context | nindent 14 }}
      {{- if $isStore }}
      # No probe applies to an init container, so none can cut a migration short.
      initContainers:
        - name: migrate
          args: [migrate, --answer]
          {{- include "muster.container" $ | nindent 10 }}
          env:
            {{- include "muster.databaseEnv" (list $ true) | nindent 12 }}
            {{- include "muster.env" $context | trim | nindent 12 }}
          resources: {{ toJson $own.resources }}
          volumeMounts: {{ toJson $mounts }}
      {{- end }}
      containers:
        - name: {{ $service }}
          args: [serve, {{ $service }}]
          {{- include "muster.container" $ | nindent 10 }}
          env:
            {{- if $isStore }}
            {{- include "muster.databaseEnv" (list $ false) | nindent 12 }}
            {{- end }}
            {{- include "muster.env" $context | trim | nindent 12 }}
          ports:
            - {name: admin, containerPort: {{ $ports.admin }}}
            {{- with $ports.grpc }}
            - {name: grpc, containerPort: {{ . }}}
            {{- end }}
            {{- with $ports.web }}
            - {name: web, containerPort: {{ . }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: {{ if $ports.grpc }}/routez{{ else }}/readyz{{ end }}, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if or $ports.grpc $ports.web }}
          # It serves on until its Service has stopped sending it connections.
          lifecycle:
            preStop: {sleep: {seconds: 2}}
          {{- end }}
          resources: {{ toJson $own.resources }}
          volumeMounts: {{ toJson $mounts }}
      volumes:
        {{- include "muster.identityVolume" (list $ (or (hasKey $ports "grpc") (and (hasKey $ports "web") $gateway.tls))) | nindent 8 }}
        {{- with $routes }}
        - {name: notify, secret: {secretName: {{ quote . }}, items: [{key: routes.yaml, path: routes.yaml}]}}
        {{- end }}
        {{- with $issuerCa }}
        - {name: oidc, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
        {{- if $hasDatabaseCa }}
        - name: database
          secret:
            secretName: {{ $database.caSecret | default (printf "%s-postgres" (include "muster.name" $)) | quote }}
            items: [{key: {{ empty $database.caSecret | ternary "ca.crt" $database.caKey | quote }}, path: ca.crt}]
        {{- end }}
{{- if $.Values.disruptionBudgets }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "muster.metadata" $context | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "muster.selector" $context | nindent 6 }}
{{- end }}
{{- end }}
