{{- if not .Values.database.existingSecret }}
{{- $context := list . "postgres" }}
{{- $postgres := .Values.postgres }}
{{- $user := dict "fsGroupChangePolicy" "OnRootMismatch" }}
{{- /* With no UID, the platform picks one, as OpenShift always does. */}}
{{- if and $postgres.uid (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- range list "runAsUser" "runAsGroup" "fsGroup" }}{{ $_ := set $user . (int $postgres.uid) }}{{ end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" $context | nindent 2 }}
spec:
  selector:
    {{- include "muster.selector" $context | nindent 4 }}
  ports:
    - {name: postgres, port: 5432}
{{- include "muster.account" $context }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "muster.metadata" $context | nindent 2 }}
spec:
  serviceName: {{ include "muster.name" . }}-postgres
  # Otherwise a pod that never became ready would block the change that repairs it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "muster.selector" $context | nindent 6 }}
  template:
    metadata:
      # Without Muster's version, so that upgrading Muster does not restart Postgres.
      labels: {{ merge (include "muster.selector" $context | fromYaml) .Values.pod.labels | toJson }}
      {{- with .Values.pod.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "muster.name" . }}-postgres
      {{- include "muster.placement" . | nindent 6 }}
      {{- include "muster.podSecurity" $user | nindent 6 }}
      # initdb insists that its UID has a name.
      initContainers:
        - name: name-user
          image: {{ $postgres.image | quote }}
          command: [sh, -c, 'echo "postgres:x:$(id -u):$(id -g)::/tmp:/bin/sh" >/tmp/passwd']
          {{- include "muster.containerSecurity" . | nindent 10 }}
          {{- include "muster.smallResources" . | nindent 10 }}
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      containers:
        - name: postgres
          image: {{ $postgres.image | quote }}
          command:
            - sh
            - -c
            - |
              {{- .Files.Get "files/postgres.sh" | trim | nindent 14 }}
          {{- include "muster.containerSecurity" . | nindent 10 }}
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: PGHOST, value: /tmp}
          ports: [{name: postgres, containerPort: 5432}]
          readinessProbe:
            exec: {command: [pg_isready, --quiet, --host, 127.0.0.1, --username, postgres]}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            preStop: {exec: {command: [pg_ctl, stop, --mode, fast, --no-wait]}}
          resources: {{ toJson $postgres.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: scratch, mountPath: /tmp}
            - {name: scratch, mountPath: /etc/passwd, subPath: passwd, readOnly: true}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        # A parallel query or vacuum can need more than the 64 MB that a container gets.
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
        - name: secret
          secret:
            secretName: {{ include "muster.name" . }}-postgres
            defaultMode: 288 # 0440, since Postgres refuses a key that everyone can read.
            items:
              {{- range list "tls.crt" "tls.key" "password" "owner-password" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
  {{- if $postgres.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        volumeMode: Filesystem
        resources: {requests: {storage: {{ $postgres.persistence.size | quote }}}}
        {{- with $postgres.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
  {{- else }}
        - {name: data, emptyDir: {}}
  {{- end }}
{{- end }}
