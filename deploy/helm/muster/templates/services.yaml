{{- range $service, $ports := include "muster.services" . | fromYaml }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list $ $service) | nindent 2 }}
spec:
  selector:
    {{- include "muster.selector" (list $ $service) | nindent 4 }}
  ports:
    {{- with $ports.grpc }}
    - {name: grpc, port: {{ . }}, appProtocol: {{ eq $.Values.tls.mode "none" | ternary "kubernetes.io/h2c" "tls" }}}
    {{- end }}
    {{- with $ports.web }}
    {{- $protocol := (include "muster.gateway" $ | fromYaml).tls | ternary "https" "http" }}
    - {name: {{ $protocol }}, port: {{ . }}, appProtocol: {{ $protocol }}}
    {{- end }}
    - {name: admin, port: {{ $ports.admin }}, appProtocol: http}
{{- end }}
---
# While no store is ready, the other services ask here why not, and tell their callers.
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . "state-store-unready") | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector:
    {{- include "muster.selector" (list . "state-store") | nindent 4 }}
  ports:
    - {name: grpc, port: 7400, appProtocol: {{ eq .Values.tls.mode "none" | ternary "kubernetes.io/h2c" "tls" }}}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "muster.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "muster.labels" (list . "") | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels:
      {{- include "muster.selector" (list . "") | nindent 6 }}
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval | quote }}
      # The rules and dashboards tell one Muster from another by this.
      relabelings: [{action: replace, targetLabel: muster_cluster, replacement: {{ quote .Values.cluster }}}]
{{- end }}
