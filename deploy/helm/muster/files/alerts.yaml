# Prometheus rules. Every target must have the label muster_cluster, and the chart puts its own `cluster` in place of
# "default". They are one group, because each rule needs what those above it recorded in the same round.
groups:
  - name: muster
    rules:
      # A service sees if its leader has fresh records and could count them.
      - record: muster:sighted
        expr: |
          max by (muster_cluster, component) (
            muster_leader{muster_cluster="default"} == 1
            and muster_stale{muster_cluster="default"} == 0
            and on (job, instance) muster_lost_records{muster_cluster="default"}
          )
      # The chart leaves out a rule whose component it does not deploy.
      - record: muster:blind
        expr: absent(muster:sighted{muster_cluster="default", component="build-tracker"})
        labels: {component: build-tracker}
      - record: muster:blind
        expr: absent(muster:sighted{muster_cluster="default", component="worker-registry"})
        labels: {component: worker-registry}
      - record: muster:blind
        expr: absent(muster:sighted{muster_cluster="default", component="machine-health"})
        labels: {component: machine-health}

      # One alert however many services are blind. A glimpse of less than a minute does not end it.
      # Prometheus 3 leaves out the sample at the very start of a range, so the range is a little over a minute.
      - alert: MusterBlind
        expr: max by (muster_cluster) (max_over_time(muster:blind{muster_cluster="default"}[65s]))
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Muster cannot see the cluster {{ $labels.muster_cluster }}
          description: Records are stale, and the alerts that rest on them are off. Run `muster status`.
          page_url: http://127.0.0.1:7480/
          runbook_url: docs/runbooks.md#musterblind

      # Holds the other alerts back from that page until five minutes after recovery, while the records catch up.
      - record: muster:quiet
        expr: |
          max_over_time(muster:blind{muster_cluster="default"}[5m])
          and on (muster_cluster) max_over_time(ALERTS{alertname="MusterBlind", alertstate="firing"}[5m])

      # What the leaders count. Two may report during a handover, hence max. Or none may, and then each rule repeats
      # its last result, so that a restart neither clears an alert nor sends it again.
      - record: muster:series_consecutive_failures
        expr: |
          max by (muster_cluster, record_namespace, series) (muster_series_consecutive_failures{muster_cluster="default"})
          or muster:series_consecutive_failures
          and on (muster_cluster) muster:blind{muster_cluster="default", component="build-tracker"}
      - record: muster:blocked_builds
        expr: |
          max by (muster_cluster, reason) (muster_records{
            muster_cluster="default", kind="build", phase="PENDING",
            reason!~"CreatingJob|WaitingForPod|Starting|Unschedulable|SchedulingGated"
          })
          or muster:blocked_builds
          and on (muster_cluster) muster:blind{muster_cluster="default", component="build-tracker"}
      - record: muster:pool_degraded
        expr: |
          max by (muster_cluster, record_namespace, pool) (muster_pool_degraded{muster_cluster="default"})
          or muster:pool_degraded
          and on (muster_cluster) muster:blind{muster_cluster="default", component="worker-registry"}
      - record: muster:fleet_degraded
        expr: |
          max by (muster_cluster, record_namespace, fleet) (muster_fleet_degraded{muster_cluster="default"})
          or muster:fleet_degraded
          and on (muster_cluster) muster:blind{muster_cluster="default", component="machine-health"}
      - record: muster:unhealthy_machines
        expr: |
          max by (muster_cluster) (muster_machines{muster_cluster="default", health="UNHEALTHY"})
          or muster:unhealthy_machines
          and on (muster_cluster) muster:blind{muster_cluster="default", component="machine-health"}
      - record: muster:host_failing
        expr: |
          max by (muster_cluster, record_namespace, host) (muster_host_failing{muster_cluster="default"})
          or muster:host_failing
          and on (muster_cluster) muster:blind{muster_cluster="default", component="machine-health"}
      - record: muster:lost_records
        expr: |
          max by (muster_cluster, kind) (muster_lost_records{muster_cluster="default"})
          or muster:lost_records and on (muster_cluster) muster:blind{muster_cluster="default"}
      - record: muster:failing_records
        expr: |
          max by (muster_cluster, kind) (muster_failing_records{muster_cluster="default"})
          or muster:failing_records and on (muster_cluster) muster:blind{muster_cluster="default"}

      - alert: MusterSeriesFailing
        expr: |
          muster:series_consecutive_failures{muster_cluster="default"} >= 3
          unless on (muster_cluster) muster:quiet{component="build-tracker"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.record_namespace }}/{{ $labels.series }} has failed {{ $value }} times in a row"
          description: Run `muster get builds -n {{ $labels.record_namespace }}`, and explain the newest that failed.
          page_url: http://127.0.0.1:7480/builds?namespace={{ $labels.record_namespace | urlquery }}&series={{ $labels.series | urlquery }}
          runbook_url: docs/runbooks.md#musterseriesfailing
      - alert: MusterBuildsBlocked
        expr: |
          muster:blocked_builds{muster_cluster="default"} > 0
          unless on (muster_cluster) muster:quiet{component="build-tracker"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Builds cannot start because of {{ $labels.reason }}: {{ $value }}"
          description: Run `muster get builds -A`, and explain one that is PENDING.
          page_url: http://127.0.0.1:7480/builds?phase=PENDING
          runbook_url: docs/runbooks.md#musterbuildsblocked
      - alert: MusterPoolDegraded
        expr: |
          muster:pool_degraded{muster_cluster="default"} > 0
          unless on (muster_cluster) muster:quiet{component="worker-registry"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.record_namespace }}/{{ $labels.pool }} is degraded
          description: Run `muster get pools -n {{ $labels.record_namespace }}`.
          page_url: http://127.0.0.1:7480/pools?namespace={{ $labels.record_namespace | urlquery }}&name={{ $labels.pool | urlquery }}
          runbook_url: docs/runbooks.md#musterpooldegraded
      - alert: MusterFleetDegraded
        expr: |
          muster:fleet_degraded{muster_cluster="default"} > 0
          unless on (muster_cluster) muster:quiet{component="machine-health"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ if $labels.fleet }}The fleet {{ $labels.record_namespace }}/{{ $labels.fleet }}
            {{- else }}This cluster's fleet{{ end }} is not coming up
          description: Run `muster status`, and explain a machine that is not RUNNING.
          page_url: http://127.0.0.1:7480/fleets
          runbook_url: docs/runbooks.md#musterfleetdegraded
      - alert: MusterMachinesUnhealthy
        expr: |
          muster:unhealthy_machines{muster_cluster="default"} > 0
          unless on (muster_cluster) muster:quiet{component="machine-health"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Machines are unhealthy: {{ $value }}"
          description: Run `muster get machines -A`, and explain one that is UNHEALTHY.
          page_url: http://127.0.0.1:7480/machines
          runbook_url: docs/runbooks.md#mustermachinesunhealthy
      - alert: MusterHostFailing
        expr: |
          muster:host_failing{muster_cluster="default"} > 0
          unless on (muster_cluster) muster:quiet{component="machine-health"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The host {{ $labels.record_namespace }}/{{ $labels.host }} fails again and again
          description: Run `muster get hosts -n {{ $labels.record_namespace }}`.
          page_url: http://127.0.0.1:7480/hosts
          runbook_url: docs/runbooks.md#musterhostfailing
      - alert: MusterRecordsLost
        expr: muster:lost_records{muster_cluster="default"} > 0 unless on (muster_cluster) muster:quiet
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Records of the kind {{ $labels.kind }} became LOST in the last hour: {{ $value }}"
          description: Muster did not see how they ended. Explain one to learn when it was blind.
          runbook_url: docs/runbooks.md#musterrecordslost

      # Only a leader reports what the next five rest on, and the last minutes bridge a handover.
      - alert: MusterRolloutStalled
        expr: |
          max by (muster_cluster) (max_over_time(muster_problems{muster_cluster="default", kind="rollout"}[2m])) > 0
          unless on (muster_cluster) muster:quiet{component="worker-registry"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rollouts have stalled: {{ $value }}"
          description: Run `muster get rollouts -A`, and explain one that is STALLED.
          page_url: http://127.0.0.1:7480/rollouts?phase=STALLED
          runbook_url: docs/runbooks.md#musterrolloutstalled
      - alert: MusterScheduleMissed
        expr: |
          max by (muster_cluster) (max_over_time(muster_problems{muster_cluster="default", kind="schedule"}[2m])) > 0
          unless on (muster_cluster) muster:quiet{component="build-tracker"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Schedules are not keeping their times: {{ $value }}"
          description: Run `muster get schedules -A`, and look for Overdue or NeverFinishes.
          page_url: http://127.0.0.1:7480/schedules
          runbook_url: docs/runbooks.md#musterschedulemissed
      - alert: MusterFindingOpen
        expr: |
          max by (muster_cluster, type) (max_over_time(muster_open_findings{muster_cluster="default"}[2m])) > 0
          unless on (muster_cluster) muster:quiet
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Open findings of the type {{ $labels.type }}: {{ $value }}"
          description: Run `muster get findings -A`, and explain one.
          page_url: http://127.0.0.1:7480/findings?phase=OPEN
          runbook_url: docs/runbooks.md#musterfindingopen
      - alert: MusterNotificationsStuck
        expr: |
          max by (muster_cluster, route) (max_over_time(muster_pending_notifications{muster_cluster="default"}[2m])) > 0
          unless on (muster_cluster) muster:quiet
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Notifications wait for the route {{ $labels.route }}: {{ $value }}"
          description: Run `muster get notifications -A`. A PENDING one has the route's last answer.
          page_url: http://127.0.0.1:7480/notifications?phase=PENDING
          runbook_url: docs/runbooks.md#musternotificationsstuck
      - alert: MusterEffectsPaused
        expr: |
          max by (muster_cluster) (max_over_time(muster_effects_paused{muster_cluster="default"}[2m])) > 0
          unless on (muster_cluster) muster:quiet
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Muster has stopped writing to Kubernetes
          description: Its database has lost commits, or it cannot use its Lease. `muster status` says which.
          page_url: http://127.0.0.1:7480/
          runbook_url: docs/runbooks.md#mustereffectspaused
      # A pause shows as an error on each record that waits for it.
      - alert: MusterReconcileFailing
        expr: |
          muster:failing_records{muster_cluster="default"} > 0
          unless on (muster_cluster) muster:quiet
          unless on (muster_cluster) ALERTS{alertname="MusterEffectsPaused"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Muster cannot act on records of the kind {{ $labels.kind }}: {{ $value }}"
          description: Each has the error in its reconcile_error.
          runbook_url: docs/runbooks.md#musterreconcilefailing
      - alert: MusterReconcileSlow
        expr: |
          histogram_quantile(0.9, sum by (muster_cluster, component, le) (
            rate(muster_reconcile_lag_seconds_bucket{muster_cluster="default"}[5m])
          )) > 10
          unless on (muster_cluster) muster:quiet
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} is {{ $value | humanizeDuration }} behind
          description: Compare the lag with the time of SQL on the dashboard "Muster / Itself".
          runbook_url: docs/runbooks.md#musterreconcileslow
      - alert: MusterCallsFailing
        expr: |
          sum by (muster_cluster, job) (rate(muster_rpc_duration_seconds_count{
            muster_cluster="default", code=~"UNAVAILABLE|INTERNAL|UNKNOWN|DATA_LOSS"
          }[5m]))
          / sum by (muster_cluster, job) (rate(muster_rpc_duration_seconds_count{muster_cluster="default"}[5m])) > 0.05
          unless on (muster_cluster) muster:quiet
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} fails {{ $value | humanizePercentage }} of its calls
          description: The dashboard "Muster / Itself" has the methods and the reasons.
          runbook_url: docs/runbooks.md#mustercallsfailing
      # The counter appears with its first count, which increase() alone would miss.
      - alert: MusterObjectsUnreadable
        expr: |
          max by (muster_cluster, kind) (
            increase(muster_unreadable_objects_total{muster_cluster="default"}[1h]) > 0
            or muster_unreadable_objects_total{muster_cluster="default"} > 0
            unless muster_unreadable_objects_total{muster_cluster="default"} offset 1h
          )
          unless on (muster_cluster) muster:quiet
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Muster could not parse a {{ $labels.kind }} in the last hour
          description: Run `muster status`, which names it while it stays unreadable.
          runbook_url: docs/runbooks.md#musterobjectsunreadable
      - alert: MusterReplicaDown
        expr: up{muster_cluster="default"} == 0 unless on (muster_cluster) muster:quiet
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot reach the {{ $labels.job }} at {{ $labels.instance }}
          description: Muster still sees the cluster. Look at that pod, and at what may reach its admin port.
          runbook_url: docs/runbooks.md#musterreplicadown
