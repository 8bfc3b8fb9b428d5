"""Writes the dashboards to dashboards/. Change them here, and run `python3 deploy/grafana/generate.py`."""

import json
from pathlib import Path

from panels import (
    BARS,
    CLUSTER,
    LIVE_MACHINE,
    OPEN,
    STACKED,
    TRACE,
    WIDTH,
    Json,
    Panel,
    alerts,
    cell,
    chosen,
    dashboard,
    dashboard_link,
    ended,
    graph,
    history,
    in_trouble,
    label,
    metric,
    names,
    narrow,
    newest_trace,
    or_zero,
    page_link,
    promql,
    quantile,
    rate,
    records,
    row,
    seconds,
    sql,
    stat,
    table,
    traced,
)

FEED_AGE = metric("muster_feed_age_seconds")
SERIES_FAILURES = f"max by (record_namespace, series) ({metric('muster_series_consecutive_failures')})"
DEGRADED_POOLS = f"max by (record_namespace, pool) ({metric('muster_pool_degraded')})"
DEGRADED_FLEETS = f"max by (record_namespace, fleet) ({metric('muster_fleet_degraded')})"
FAILING_HOSTS = f"max by (record_namespace, host) ({metric('muster_host_failing')})"
LOST = f"max by (kind) ({metric('muster_lost_records')})"
OPEN_BUILDS = promql(records("build", "PENDING|RUNNING|SUSPENDED", "phase"), "{{phase}}")
LIVE_WORKERS = promql(records("worker", "STARTING|READY|UNREADY|STOPPING", "phase"), "{{phase}}")
MACHINE_HEALTH = promql(f"max by (health) ({metric('muster_machines')})", "{{health}}")


def overview() -> Json:
    def count(severity: str) -> str:
        counts = metric("muster_problems", f'severity="{severity}"')
        return f"sum(max by (kind) ({counts}))"

    problems = f"""
        SELECT update_time AS changed, severity, kind, namespace, name, {TRACE}, phase, reason,
        coalesce(nullif(reconcile_error, ''), message) AS message
        FROM problems WHERE {CLUSTER} ORDER BY severity, update_time DESC LIMIT 200"""
    endings = f"""
        SELECT record_time AS seen, kind, namespace, name, {TRACE}, phase, reason, message FROM transitions
        WHERE {CLUSTER} AND kind IN ('build', 'worker', 'machine') AND phase IN ('FAILED', 'LOST')
        AND phase <> previous_phase AND $__timeFilter(record_time) ORDER BY revision DESC LIMIT 200"""
    record = {"name": dashboard_link(cell("kind") + "s", namespace=cell("namespace"), name=cell("name"))}
    return dashboard(
        "overview",
        [
            stat("Oldest feed", f"max({FEED_AGE})", red_from=30, unit="s", to="itself"),
            stat("Errors now", count("ERROR"), red_from=1),
            stat("Warnings now", count("WARNING")),
            stat("Failing series", or_zero(f"count({SERIES_FAILURES})", "build"), red_from=1, to="builds"),
            stat("Effects paused", f"max({metric('muster_effects_paused')})", red_from=1, unit="bool_yes_no"),
            stat("Lost in the last hour", f"sum({LOST})", red_from=1, to="itself"),
            alerts(),
            traced("Wrong now", problems, {}),
            traced("Failed or lost", endings, record),
            graph("Open builds", OPEN_BUILDS, width=8, style=STACKED),
            graph("Workers", LIVE_WORKERS, width=8, style=STACKED),
            graph("Machines", MACHINE_HEALTH, width=8, style=STACKED),
        ],
    )


def builds() -> Json:
    where = chosen("namespace", "series", "name")
    # The parts of a run are listed, but only the run is counted.
    done = ended("builds", f"{where} AND run_uid = ''")
    links = narrow("builds", "name") | narrow("builds", "series") | page_link("builds")
    percentiles = ", ".join(
        seconds(f"percentile_disc(0.{share}) WITHIN GROUP (ORDER BY duration) FILTER (WHERE phase = 'SUCCEEDED')", name)
        for share, name in [(50, "p50"), (95, "p95")]
    )
    failed = "(phase = 'FAILED')"
    return dashboard(
        "builds",
        [
            row("The chosen builds"),
            traced(
                "Failed",
                f"""SELECT ended, namespace, name, uid AS page, {TRACE}, series, failure_class AS class,
                failure_reason AS cause, failure_node AS node, message FROM {done} AND {failed}
                ORDER BY ended DESC LIMIT 200""",
                links,
            ),
            graph(
                "Endings",
                sql(
                    f"""SELECT $__timeGroupAlias(ended, $__interval), phase AS metric, count(*) AS value FROM {done}
                    GROUP BY 1, 2 ORDER BY 1""",
                    "time_series",
                ),
                style=BARS,
            ),
            traced(
                "Series",
                f"""SELECT namespace, series, count(*) AS builds, count(*) FILTER (WHERE {failed}) AS failed,
                {percentiles}, {newest_trace(failed)} FROM {done} AND series <> ''
                GROUP BY 1, 2 ORDER BY 4 DESC, 3 DESC LIMIT 200""",
                narrow("builds", "series"),
                width=12,
            ),
            traced(
                "Builds, open ones first",
                f"""SELECT create_time AS created, namespace, name, uid AS page, {TRACE}, series, phase, reason,
                {seconds("queue_duration", "queued")}, {seconds("startup_duration", "startup")},
                {seconds("run_duration", "ran")}, attempt_count AS attempts, message
                FROM builds WHERE {where} AND create_time <= $__timeTo()
                AND ({OPEN} OR coalesce(end_time, update_time) >= $__timeFrom())
                ORDER BY {OPEN} DESC, create_time DESC LIMIT 200""",
                links,
            ),
            history("build", where),
            row("The whole cluster"),
            names(
                "Failures in a row",
                SERIES_FAILURES,
                ["record_namespace", "series"],
                dashboard_link("builds", namespace=label("record_namespace"), series=label("series")),
            ),
            in_trouble("Schedules that are not keeping their times", "schedule"),
            graph("Open builds", OPEN_BUILDS, style=STACKED),
            graph("Why builds wait", promql(records("build", "PENDING", "reason"), "{{reason}}"), style=STACKED),
            graph(
                "Time of each stage of a success, 95th percentile",
                promql(quantile(0.95, "muster_build_duration_seconds", "stage", 'phase="SUCCEEDED"'), "{{stage}}"),
                "s",
            ),
        ],
        ["namespace", "series"],
    )


def workers() -> Json:
    where = chosen("namespace", "pool", "name")
    links = narrow("workers", "name") | narrow("workers", "pool") | page_link("workers")
    unready = "(phase <> 'READY')"
    return dashboard(
        "workers",
        [
            row("The chosen workers"),
            traced(
                "Pools",
                f"""SELECT namespace, pool, count(*) AS live, count(*) FILTER (WHERE {unready}) AS "not ready",
                count(*) FILTER (WHERE stalled) AS stalled, sum(restart_count) AS restarts, {newest_trace(unready)}
                FROM workers WHERE {where} AND {OPEN} GROUP BY 1, 2 ORDER BY 4 DESC, 1, 2 LIMIT 200""",
                narrow("workers", "pool"),
            ),
            traced(
                "Live workers, unready ones first",
                f"""SELECT namespace, name, uid AS page, {TRACE}, pool, phase, reason,
                restart_count AS restarts, node,
                {seconds("now() - create_time", "age")}, message FROM workers WHERE {where} AND {OPEN}
                ORDER BY {unready} DESC, restart_count DESC, create_time DESC LIMIT 200""",
                links,
            ),
            traced(
                "Ended workers, failed ones first",
                f"""SELECT ended, namespace, name, uid AS page, {TRACE}, pool, phase, reason, node, message
                FROM {ended("workers", where)}
                ORDER BY phase = 'STOPPED', ended DESC LIMIT 200""",
                links,
            ),
            history("worker", where),
            row("The whole cluster"),
            names(
                "Degraded pools",
                DEGRADED_POOLS,
                ["record_namespace", "pool"],
                dashboard_link("workers", namespace=label("record_namespace"), pool=label("pool")),
                width=8,
            ),
            graph("Workers", LIVE_WORKERS, width=8, style=STACKED),
            graph(
                "Why workers are not ready",
                promql(records("worker", "STARTING|UNREADY", "reason"), "{{reason}}"),
                width=8,
                style=STACKED,
            ),
            in_trouble("Stalled rollouts", "rollout"),
            graph(
                "Rollouts under way",
                promql(records("rollout", "PROGRESSING|STALLED|PAUSED", "phase"), "{{phase}}"),
                width=WIDTH,
                style=STACKED,
            ),
        ],
        ["namespace", "pool"],
    )


def machines() -> Json:
    where = chosen("namespace", "fleet", "name")
    sick = "(health <> 'HEALTHY')"
    # This cluster's own fleet has no name to show.
    fleets = f'label_replace({DEGRADED_FLEETS}, "fleet", "this cluster", "fleet", "")'
    return dashboard(
        "machines",
        [
            row("The chosen machines"),
            traced(
                "Live machines, unhealthy ones first",
                f"""SELECT namespace, name, uid AS page, {TRACE}, health, phase, reason, message, fleet,
                machine_set AS "set", node_name AS node, host_name AS host FROM machines
                WHERE {where} AND {LIVE_MACHINE}
                ORDER BY health = 'UNHEALTHY' DESC, {sick} DESC, namespace, name LIMIT 500""",
                narrow("machines", "name") | narrow("machines", "fleet") | page_link("machines"),
            ),
            traced(
                "Sets",
                f"""SELECT namespace, fleet, machine_set AS "set", count(*) AS live,
                count(*) FILTER (WHERE phase = 'RUNNING') AS running, count(*) FILTER (WHERE {sick}) AS "not healthy",
                {newest_trace(sick)} FROM machines WHERE {where} AND {LIVE_MACHINE} AND machine_set <> ''
                GROUP BY 1, 2, 3 ORDER BY 6 DESC, 1, 2, 3 LIMIT 200""",
                narrow("machines", "fleet"),
            ),
            history("machine", where),
            row("The whole cluster"),
            names("Degraded fleets", fleets, ["fleet"]),
            names("Hosts that fail again and again", FAILING_HOSTS, ["record_namespace", "host"]),
            graph("Health", MACHINE_HEALTH, width=8, style=STACKED),
            graph(
                "Phases",
                promql(records("machine", "PROVISIONING|PROVISIONED|RUNNING|FAILED|DELETING", "phase"), "{{phase}}"),
                width=8,
                style=STACKED,
            ),
            graph(
                "Hosts",
                promql(records("host", "AVAILABLE|CLAIMED|UNAVAILABLE", "phase"), "{{phase}}"),
                width=8,
                style=STACKED,
            ),
        ],
        ["namespace", "fleet"],
    )


def findings() -> Json:
    found = f"""
        SELECT start_time AS began, severity, type, namespace, subject, uid AS page, phase, record_count AS records,
        message FROM findings WHERE {CLUSTER} AND (phase = 'OPEN' OR $__timeFilter(update_time))
        ORDER BY phase = 'OPEN' DESC, start_time DESC LIMIT 200"""
    deliveries = f"""
        SELECT create_time AS created, route, about_kind AS kind, namespace, about_name AS name, phase,
        attempt_count AS attempts, message FROM notifications
        WHERE {CLUSTER} AND (phase = 'PENDING' OR $__timeFilter(create_time))
        ORDER BY phase = 'PENDING' DESC, create_time DESC LIMIT 200"""
    pending = f"max by (route) ({metric('muster_pending_notifications')})"
    return dashboard(
        "findings",
        [
            table("Findings, open ones first", sql(found), page_link("findings")),
            graph("Open findings", promql(f"max by (type) ({metric('muster_open_findings')})", "{{type}}")),
            graph("Notifications that wait for their route", promql(pending, "{{route}}")),
            table("Notifications, waiting ones first", sql(deliveries), {}),
        ],
    )


def itself() -> Json:
    failing = f"max by (kind) ({metric('muster_failing_records')})"
    calls = "muster_rpc_duration_seconds"

    def third(title: str, expression: str, legend: str, unit: str = "none") -> Panel:
        return graph(title, promql(expression, legend), unit, width=8)

    def total(name: str, by: str) -> str:
        """Not a rate, which would miss the count with which a counter appears."""
        return f"sum by ({by}) ({metric(name)})"

    gaps = f"""
        SELECT start_time AS "from", end_time AS "to", {seconds("coalesce(end_time, now()) - start_time", "took")},
        kind, namespace, reason, message FROM coverage_gaps
        WHERE {CLUSTER} AND start_time <= $__timeTo() AND coalesce(end_time, now()) >= $__timeFrom()
        ORDER BY end_time DESC LIMIT 200"""
    return dashboard(
        "itself",
        [
            stat("Replicas down", f"sum(1 - {metric('up')})", red_from=1),
            stat("Stale services", f"sum(max by (component) ({metric('muster_stale')}))", red_from=1),
            stat("No leader", f"sum(1 - max by (component) ({metric('muster_leader')}))", red_from=1),
            stat("Oldest feed", f"max({FEED_AGE})", red_from=30, unit="s"),
            stat("Effects paused", f"max({metric('muster_effects_paused')})", red_from=1, unit="bool_yes_no"),
            stat("Failing records", f"sum({failing})", red_from=1),
            row("Seeing"),
            third("Feed age", f"max by (kind) ({FEED_AGE})", "{{kind}}", "s"),
            third("Replicas up", f"sum by (job) ({metric('up')})", "{{job}}"),
            third("Leaders", total("muster_leader", "component"), "{{component}}"),
            third("Lost in the hour before", LOST, "{{kind}}"),
            third("Unreadable objects, since the start", total("muster_unreadable_objects_total", "kind"), "{{kind}}"),
            third("Feed pauses, since the start", total("muster_feed_pauses_total", "reason"), "{{reason}}"),
            table("Coverage gaps", sql(gaps), {}, height=6),
            row("Deciding"),
            third(
                "Reconcile lag, 90th percentile",
                quantile(0.9, "muster_reconcile_lag_seconds", "component"),
                "{{component}}",
                "s",
            ),
            third("Records with an error", failing, "{{kind}}"),
            third(
                "Reconcile failures", rate("muster_reconcile_failures_total", "job, step"), "{{job}} {{step}}", "ops"
            ),
            row("Serving and storing"),
            third("Calls", rate(f"{calls}_count", "code"), "{{code}}", "reqps"),
            third("Time to answer, 99th percentile", quantile(0.99, calls, "method"), "{{method}}", "s"),
            third("Failed calls", rate(f"{calls}_count", "method, code", 'code!="OK"'), "{{method}} {{code}}", "reqps"),
            third("Why calls failed", rate("muster_rpc_failures_total", "reason"), "{{reason}}", "reqps"),
            third(
                "Time of SQL, 99th percentile",
                quantile(0.99, "muster_sql_duration_seconds", "operation"),
                "{{operation}}",
                "s",
            ),
            third(
                "Live and recent records",
                f"sum by (kind) (max by (kind, phase, reason) ({metric('muster_records')}))",
                "{{kind}}",
            ),
        ],
    )


def files() -> dict[str, str]:
    """Each file's name and text."""
    boards = [overview(), builds(), workers(), machines(), findings(), itself()]
    return {f"{board['uid']}.json": json.dumps(board, indent=1) + "\n" for board in boards}


if __name__ == "__main__":
    for file, text in files().items():
        (Path(__file__).parent / "dashboards" / file).write_text(text)
