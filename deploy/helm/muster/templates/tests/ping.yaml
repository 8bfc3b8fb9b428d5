apiVersion: v1
kind: Pod
metadata:
  name: {{ include "muster.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ (include "muster.podMetadata" (list . "test") | fromYaml).labels | toJson }}
  annotations: {{ merge (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") .Values.pod.annotations | toJson }}
spec:
  serviceAccountName: {{ include "muster.name" . }}-viewer
  restartPolicy: Never
  {{- include "muster.placement" . | nindent 2 }}
  {{- include "muster.podSecurity" .Values.pod.securityContext | nindent 2 }}
  containers:
    - name: ping
      args:
        - ping
        - --token-file=/etc/muster/identity/token
        {{- if ne .Values.tls.mode "none" }}
        - --tls-ca=/etc/muster/identity/ca.crt
        {{- end }}
        - --workers={{ include "muster.url" (list . "worker-registry") }}
        - --builds={{ include "muster.url" (list . "build-tracker") }}
        {{- if .Values.watch.namespaceScoped }}
        - --namespace={{ first .Values.watch.namespaces }}
        {{- else }}
        - --machines={{ include "muster.url" (list . "machine-health") }}
        {{- end }}
      {{- include "muster.container" . | nindent 6 }}
      {{- include "muster.smallResources" . | nindent 6 }}
      volumeMounts: [{name: identity, mountPath: /etc/muster/identity, readOnly: true}]
  volumes:
    {{- include "muster.identityVolume" (list . false) | nindent 4 }}
