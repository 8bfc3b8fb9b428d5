"""Writes the five dashboards to dashboards/. Change them here, and run `python3 deploy/grafana/generate.py`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

Json = dict[str, object]

PROMETHEUS = {"type": "prometheus", "uid": "${prometheus}"}
POSTGRES = {"type": "grafana-postgresql-datasource", "uid": "${postgres}"}
TEMPO = {"type": "tempo", "uid": "${tempo}"}
NAMES = ["overview", "builds", "workers", "machines", "itself"]
WIDTH = 24
COLOURS = {
    "green": ["SUCCEEDED", "READY", "HEALTHY", "AVAILABLE"],
    "blue": ["RUNNING", "CLAIMED"],
    "yellow": ["PENDING", "STARTING", "PROVISIONING", "PROVISIONED", "SUSPECT"],
    "orange": ["UNREADY", "UNAVAILABLE", "warning"],
    "red": ["FAILED", "UNHEALTHY", "critical"],
    "purple": ["LOST", "UNKNOWN"],
}


@dataclass
class Panel:
    """A panel that has no place yet."""

    width: int
    height: int
    body: Json


# PromQL


def metric(name: str, *matchers: str) -> str:
    # Grafana has no format that escapes both quotes and backslashes for PromQL. Percent-encoding leaves neither, and
    # changes no valid name of a cluster.
    return name + "{" + ", ".join(['muster_cluster="${cluster:percentencode}"', *matchers]) + "}"


def records(kind: str, phases: str, by: str) -> str:
    """Counts records once, though two replicas may report them during a handover."""
    series = metric("muster_records", f'kind="{kind}"', f'phase=~"{phases}"')
    return f"sum by ({by}) (max by (phase, reason) ({series}))"


def or_zero(count: str, kind: str) -> str:
    """Zero if there is nothing to count. Still nothing if nobody is counting."""
    reporting = metric("muster_lost_records", f'kind="{kind}"')
    return f"{count} or 0 * max({reporting})"


def rate(name: str, by: str, *matchers: str) -> str:
    return f"sum by ({by}) (rate({metric(name, *matchers)}[$__rate_interval]))"


def quantile(share: float, name: str, by: str, *matchers: str) -> str:
    return f"histogram_quantile({share}, {rate(name + '_bucket', by + ', le', *matchers)})"


def promql(expression: str, legend: str = "", *, instant: bool = False) -> Json:
    return {"refId": "A", "expr": expression, "legendFormat": legend, "instant": instant, "range": not instant}


# SQL

CLUSTER = "cluster = ${cluster:sqlstring}"
TRACE = "nullif(trace_id, '') AS trace"
# A LOST record may have no end_time, so the phase says what has ended.
OPEN = "(phase NOT IN ('SUCCEEDED', 'FAILED', 'CANCELLED', 'SUPERSEDED', 'STOPPED', 'LOST'))"
LIVE_MACHINE = "phase NOT IN ('DELETED', 'LOST')"


def ended(view: str, where: str) -> str:
    """The rows that ended in the dashboard's period, with that time as `ended`."""
    rows = f"SELECT *, coalesce(end_time, update_time) AS ended FROM {view} WHERE {where} AND NOT {OPEN}"
    return f"({rows}) AS {view} WHERE $__timeFilter(ended)"


def chosen(*columns: str) -> str:
    """The rows that the variables of these names choose. An empty one chooses all."""
    return " AND ".join([CLUSTER, *(f"${{{column}:sqlstring}} IN ('', {column})" for column in columns)])


def seconds(interval: str, name: str) -> str:
    return f"extract(epoch FROM {interval})::float8 AS {name}"


def newest_trace(first: str) -> str:
    """Of a group, the trace of the newest row, among those that meet the condition if any does."""
    return f"nullif((array_agg(trace_id ORDER BY {first} DESC, create_time DESC))[1], '') AS trace"


def sql(text: str, shape: str = "table") -> Json:
    return {"refId": "A", "rawSql": " ".join(text.split()), "format": shape, "rawQuery": True, "editorMode": "code"}


# Links


def cell(column: str) -> str:
    return f"${{__data.fields.{column}:percentencode}}"


def trace_link() -> Json:
    """Opens Explore on one ID, since Tempo finds a build's old spans in no other way."""
    query = {"refId": "A", "datasource": {"type": "tempo", "uid": "TEMPO"}, "queryType": "traceql", "query": "TRACE"}
    panes = quote(json.dumps({"a": {"datasource": "TEMPO", "queries": [query]}}, separators=(",", ":")))
    panes = panes.replace("TEMPO", "${tempo:percentencode}").replace("TRACE", cell("trace"))
    return {"title": "Open the trace", "url": f"/explore?schemaVersion=1&panes={panes}"}


def dashboard_link(dashboard: str, title: str = "Show these", **variables: str) -> Json:
    kept = [f"${{{name}:queryparam}}" for name in ("prometheus", "postgres", "tempo", "cluster")]
    parameters = ["${__url_time_range}", *kept, *(f"var-{name}={value}" for name, value in variables.items())]
    return {"title": title, "url": f"/d/muster-{dashboard}?{'&'.join(parameters)}"}


def narrow(dashboard: str, column: str) -> dict[str, Json]:
    """Makes a column's cells link to the dashboard, with that value chosen."""
    return {column: dashboard_link(dashboard, namespace=cell("namespace"), **{column: cell(column)})}


# Panels


def panel(kind: str, title: str, target: Json, defaults: Json, options: Json, overrides: Sequence[Json] = ()) -> Json:
    return {
        "type": kind,
        "title": title,
        "datasource": POSTGRES if "rawSql" in target else PROMETHEUS,
        "targets": [target],
        "fieldConfig": {"defaults": defaults, "overrides": overrides},
        "options": options,
    }


def override(pattern: str, properties: Json) -> Json:
    return {
        "matcher": {"id": "byRegexp", "options": f"/^({pattern})$/"},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def thresholds(red_from: float | None) -> Json:
    steps: list[Json] = [{"color": "text" if red_from is None else "green", "value": None}]
    if red_from is not None:
        steps.append({"color": "red", "value": red_from})
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}


def row(title: str) -> Panel:
    return Panel(WIDTH, 1, {"type": "row", "title": title, "collapsed": False, "panels": []})


def stat(title: str, expression: str, *, red_from: float | None = None, unit: str = "none", to: str = "") -> Panel:
    unknown = {"type": "special", "options": {"match": "null", "result": {"text": "Unknown", "color": "purple"}}}
    links = [dashboard_link(to)] if to else []
    defaults: Json = {"unit": unit, "noValue": "Unknown", "mappings": [unknown], "links": links} | thresholds(red_from)
    options: Json = {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none", "colorMode": "value"}
    return Panel(4, 4, panel("stat", title, promql(expression, instant=True), defaults, options))


def graph(title: str, target: Json, unit: str = "none", *, width: int = 12, style: Json | None = None) -> Panel:
    overrides = [
        override("|".join(words), {"color": {"mode": "fixed", "fixedColor": colour}})
        for colour, words in COLOURS.items()
        if "rawSql" in target or target["legendFormat"] in ("{{phase}}", "{{health}}")
    ]
    defaults: Json = {"unit": unit, "min": 0, "noValue": "None", "custom": style or {"showPoints": "auto"}}
    options: Json = {
        "legend": {"showLegend": True, "placement": "bottom"},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    return Panel(width, 8, panel("timeseries", title, target, defaults, options, overrides))


STACKED: Json = {"stacking": {"mode": "normal"}, "fillOpacity": 40, "lineInterpolation": "stepAfter"}
BARS: Json = {"stacking": {"mode": "normal"}, "fillOpacity": 80, "drawStyle": "bars"}


def names(title: str, expression: str, labels: Sequence[str], link: Json | None = None, width: int = 12) -> Panel:
    """What is wrong now, as a bar for each thing."""
    legend = "/".join("{{" + label + "}}" for label in labels)
    target = promql(f"sort_desc(topk(20, {expression}))", legend, instant=True)
    defaults: Json = {"min": 0, "noValue": "None", "links": [link] if link else []}
    defaults["displayName"] = "/".join(f"${{__field.labels.{label}}}" for label in labels)
    options: Json = {"reduceOptions": {"calcs": ["lastNotNull"]}, "orientation": "horizontal", "displayMode": "basic"}
    return Panel(width, 8, panel("bargauge", title, target, defaults | thresholds(1), options))


def label(name: str) -> str:
    return f"${{__field.labels.{name}:percentencode}}"


def table(title: str, target: Json, links: Mapping[str, Json], *, width: int = WIDTH, height: int = 9) -> Panel:
    words = {word: {"color": colour} for colour, some in COLOURS.items() for word in some}
    coloured: Json = {"mappings": [{"type": "value", "options": words}], "custom.cellOptions": {"type": "color-text"}}
    overrides = [
        override("phase|health|severity", coloured),
        override("age|took|queued|startup|ran|p50|p95", {"unit": "s"}),
        override("message", {"custom.minWidth": 400, "custom.inspect": True}),
        *(override(column, {"links": [link]}) for column, link in links.items()),
    ]
    defaults: Json = {"custom": {"filterable": True, "minWidth": 90}} | thresholds(None)
    return Panel(width, height, panel("table", title, target, defaults, {"cellHeight": "sm"}, overrides))


def traced(title: str, query: str, links: Mapping[str, Json], *, width: int = WIDTH) -> Panel:
    """A table whose rows each link to a trace."""
    return table(title, sql(query), {**links, "trace": trace_link()}, width=width)


def history(kind: str, where: str) -> Panel:
    return traced(
        "History",
        f"""SELECT record_time AS seen, namespace, name, {TRACE}, previous_phase AS was, phase, reason, message, caller
        FROM transitions WHERE {CLUSTER} AND kind = '{kind}' AND $__timeFilter(record_time)
        AND uid IN (SELECT uid FROM {kind}s WHERE {where}) ORDER BY revision DESC LIMIT 200""",
        narrow(f"{kind}s", "name"),
    )


def alerts() -> Panel:
    firing = metric("ALERTS", 'alertstate="firing"')
    about = "alertname, severity, record_namespace, series, pool, fleet, host, kind, reason, component, job"
    found = table(
        "Firing alerts", promql(f"max by ({about}) ({firing})", instant=True) | {"format": "table"}, {}, height=6
    )
    found.body["transformations"] = [{"id": "organize", "options": {"excludeByName": {"Time": True, "Value": True}}}]
    return found


# Dashboards


def variables(view: str, columns: Sequence[str]) -> Iterator[Json]:
    for name, source in {"prometheus": PROMETHEUS, "postgres": POSTGRES, "tempo": TEMPO}.items():
        current = {"text": f"Muster {name.title()}", "value": f"muster-{name}"}
        yield {"name": name, "type": "datasource", "query": source["type"], "current": current, "refresh": 1}
    clusters = 'label_values(up{muster_cluster!=""}, muster_cluster)'
    yield {"name": "cluster", "type": "query", "datasource": PROMETHEUS, "query": clusters, "refresh": 2, "sort": 1}
    for index, column in enumerate(columns):
        where = f"{chosen(*columns[:index])} AND {column} <> ''"
        yield {
            "name": column,
            "type": "query",
            "datasource": POSTGRES,
            "query": f"SELECT DISTINCT {column} FROM {view} WHERE {where} ORDER BY 1 LIMIT 2000",
            "refresh": 1,
            "includeAll": True,
            # Grafana does not quote this one.
            "allValue": "''",
            "current": {"text": "All", "value": "$__all"},
        }
    if view:
        yield {"name": "name", "type": "textbox", "query": "", "current": {"text": "", "value": ""}}


def place(panels: Sequence[Panel]) -> Iterator[Json]:
    """From left to right, in lines."""
    x = y = bottom = 0
    for number, item in enumerate(panels, 1):
        if x + item.width > WIDTH:
            x, y = 0, bottom
        yield {"id": number, "gridPos": {"x": x, "y": y, "w": item.width, "h": item.height}, **item.body}
        x, bottom = x + item.width, max(bottom, y + item.height)


def dashboard(name: str, panels: Sequence[Panel], columns: Sequence[str] = ()) -> Json:
    return {
        "uid": f"muster-{name}",
        "title": f"Muster / {name.title()}",
        "tags": ["muster"],
        "schemaVersion": 39,
        "editable": False,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "links": [dashboard_link(other, other.title()) | {"type": "link"} for other in NAMES if other != name],
        "templating": {"list": list(variables(name if columns else "", columns))},
        "panels": list(place(panels)),
    }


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
    unhealthy = metric("muster_machines", 'health="UNHEALTHY"')
    columns = "update_time, namespace, name, trace_id, phase, reason, message"
    problems = f"""
        SELECT update_time AS changed, kind, namespace, name, {TRACE}, phase, reason, message FROM (
            SELECT 'machine' AS kind, {columns} FROM machines
            WHERE {CLUSTER} AND {LIVE_MACHINE} AND health = 'UNHEALTHY'
            UNION ALL SELECT 'worker', {columns} FROM workers
            WHERE {CLUSTER} AND {OPEN} AND (phase = 'UNREADY' OR stalled)
            UNION ALL SELECT 'build', {columns} FROM builds WHERE {CLUSTER} AND phase IN ('PENDING', 'RUNNING')
            AND reason NOT IN ('CreatingJob', 'WaitingForPod', 'Starting', 'Running')
        ) AS problems ORDER BY update_time DESC LIMIT 200"""
    endings = f"""
        SELECT record_time AS seen, kind, namespace, name, {TRACE}, phase, reason, message FROM transitions
        WHERE {CLUSTER} AND kind IN ('build', 'worker', 'machine') AND phase IN ('FAILED', 'LOST')
        AND phase <> previous_phase AND $__timeFilter(record_time) ORDER BY revision DESC LIMIT 200"""
    record = {"name": dashboard_link(cell("kind") + "s", namespace=cell("namespace"), name=cell("name"))}
    return dashboard(
        "overview",
        [
            stat("Oldest feed", f"max({FEED_AGE})", red_from=30, unit="s", to="itself"),
            stat("Failing series", or_zero(f"count({SERIES_FAILURES})", "build"), red_from=1, to="builds"),
            stat("Degraded pools", or_zero(f"count({DEGRADED_POOLS})", "worker"), red_from=1, to="workers"),
            stat("Unhealthy machines", or_zero(f"max({unhealthy})", "machine"), red_from=1, to="machines"),
            stat("Degraded fleets", or_zero(f"count({DEGRADED_FLEETS})", "machine"), red_from=1, to="machines"),
            stat("Lost in the last hour", f"sum({LOST})", red_from=1, to="itself"),
            alerts(),
            traced("Wrong now", problems, record),
            traced("Failed or lost", endings, record),
            graph("Open builds", OPEN_BUILDS, width=8, style=STACKED),
            graph("Workers", LIVE_WORKERS, width=8, style=STACKED),
            graph("Machines", MACHINE_HEALTH, width=8, style=STACKED),
        ],
    )


def builds() -> Json:
    where = chosen("namespace", "series", "name")
    done = ended("builds", where)
    links = narrow("builds", "name") | narrow("builds", "series")
    percentiles = ", ".join(
        seconds(f"percentile_cont(0.{share}) WITHIN GROUP (ORDER BY duration) FILTER (WHERE phase = 'SUCCEEDED')", name)
        for share, name in [(50, "p50"), (95, "p95")]
    )
    failed = "(phase = 'FAILED')"
    return dashboard(
        "builds",
        [
            row("The chosen builds"),
            traced(
                "Failed",
                f"""SELECT ended, namespace, name, {TRACE}, series, failure_class AS class,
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
                f"""SELECT create_time AS created, namespace, name, {TRACE}, series, phase, reason,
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
    links = narrow("workers", "name") | narrow("workers", "pool")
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
                f"""SELECT namespace, name, {TRACE}, pool, phase, reason, restart_count AS restarts, node,
                {seconds("now() - create_time", "age")}, message FROM workers WHERE {where} AND {OPEN}
                ORDER BY {unready} DESC, restart_count DESC, create_time DESC LIMIT 200""",
                links,
            ),
            traced(
                "Ended workers, failed ones first",
                f"""SELECT ended, namespace, name, {TRACE}, pool, phase, reason, node, message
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
                f"""SELECT namespace, name, {TRACE}, health, phase, reason, message, fleet, machine_set AS "set",
                node_name AS node, host_name AS host FROM machines WHERE {where} AND {LIVE_MACHINE}
                ORDER BY health = 'UNHEALTHY' DESC, {sick} DESC, namespace, name LIMIT 500""",
                narrow("machines", "name") | narrow("machines", "fleet"),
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


def itself() -> Json:
    failing = f"max by (kind) ({metric('muster_failing_records')})"
    calls = "muster_rpc_duration_seconds"

    def third(title: str, expression: str, legend: str, unit: str = "none") -> Panel:
        return graph(title, promql(expression, legend), unit, width=8)

    def total(name: str, by: str) -> str:
        """Not a rate, which would miss the count with which a counter appears."""
        return f"sum by ({by}) ({metric(name)})"

    gaps = f"""
        SELECT start_time AS "from", end_time AS "to", {seconds("end_time - start_time", "took")}, kind, namespace,
        reason, message FROM coverage_gaps WHERE {CLUSTER} AND start_time <= $__timeTo() AND end_time >= $__timeFrom()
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
                "Stored records",
                f"sum by (kind) (max by (kind, phase, reason) ({metric('muster_records')}))",
                "{{kind}}",
            ),
        ],
    )


def files() -> dict[str, str]:
    """Each file's name and text."""
    boards = [overview(), builds(), workers(), machines(), itself()]
    return {f"{board['uid']}.json": json.dumps(board, indent=1) + "\n" for board in boards}


if __name__ == "__main__":
    for file, text in files().items():
        (Path(__file__).parent / "dashboards" / file).write_text(text)
