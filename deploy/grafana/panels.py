"""The parts that dashboards are made of: queries, links, panels and their layout."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

Json = dict[str, object]

PROMETHEUS = {"type": "prometheus", "uid": "${prometheus}"}
POSTGRES = {"type": "grafana-postgresql-datasource", "uid": "${postgres}"}
TEMPO = {"type": "tempo", "uid": "${tempo}"}
NAMES = ["overview", "builds", "workers", "machines", "findings", "itself"]
# The chart puts the gateway's public address in its place.
PAGES = "http://127.0.0.1:7480"
WIDTH = 24
COLOURS = {
    "green": ["SUCCEEDED", "READY", "HEALTHY", "AVAILABLE"],
    "blue": ["RUNNING", "CLAIMED"],
    "yellow": ["PENDING", "STARTING", "PROVISIONING", "PROVISIONED", "SUSPECT"],
    "orange": ["UNREADY", "UNAVAILABLE", "WARNING", "warning"],
    "red": ["FAILED", "UNHEALTHY", "STALLED", "OPEN", "ERROR", "critical"],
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
OPEN = "(phase NOT IN ('SUCCEEDED', 'FAILED', 'CANCELLED', 'SUPERSEDED', 'FINISHED', 'STOPPED', 'LOST'))"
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


def page_link(plural: str) -> dict[str, Json]:
    """Makes the column `page`, which holds a record's uid, link to that record's page in Muster."""
    return {"page": {"title": "Open in Muster", "url": f"{PAGES}/{plural}/{cell('page')}", "targetBlank": True}}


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
        override("page", {"mappings": [{"type": "regex", "options": {"pattern": ".+", "result": {"text": "Open"}}}]}),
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


def in_trouble(title: str, kind: str) -> Panel:
    """The live records of one kind that have a problem."""
    return traced(
        title,
        f"""SELECT update_time AS changed, severity, namespace, name, uid AS page, {TRACE}, phase, reason, message
        FROM problems WHERE {CLUSTER} AND kind = '{kind}' ORDER BY update_time DESC LIMIT 200""",
        page_link(f"{kind}s"),
    )


def alerts() -> Panel:
    firing = metric("ALERTS", 'alertstate="firing"')
    about = (
        "alertname, severity, record_namespace, series, pool, fleet, host, kind, reason, type, route, component, job"
    )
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
        "links": [
            *(dashboard_link(other, other.title()) | {"type": "link"} for other in NAMES if other != name),
            {"type": "link", "title": "Muster's pages", "url": f"{PAGES}/", "targetBlank": True},
        ],
        "templating": {"list": list(variables(name if columns else "", columns))},
        "panels": list(place(panels)),
    }
