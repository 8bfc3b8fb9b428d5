-- The tables in the schema "store" are private to the state-store and may change in any release.
-- The views at the end are the stable surface for Grafana and psql.
CREATE SCHEMA store;

-- The oldest migration that a binary must know to run on this schema. A migration raises it only when
-- older binaries would misread the data, so that rolling back works otherwise.
CREATE TABLE store.compatibility (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    oldest_version bigint NOT NULL
);
INSERT INTO store.compatibility (oldest_version) VALUES (1);

-- Tells this Postgres history from any other: a restored or promoted server gives another answer.
CREATE FUNCTION store.server() RETURNS text LANGUAGE sql AS $$
    SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()
$$;

-- Random, not counted: a restored counter would hand out the same number again.
CREATE FUNCTION store.new_incarnation() RETURNS bigint LANGUAGE sql AS $$
    SELECT ('x' || left(encode(sha256(uuid_send(gen_random_uuid())), 'hex'), 15))::bit(60)::bigint + 1
$$;

-- Every commit locks its cluster's row, which is what puts revisions in commit order.
CREATE TABLE store.clusters (
    name text COLLATE "C" PRIMARY KEY,
    identity text,
    server text NOT NULL DEFAULT store.server(),
    incarnation bigint NOT NULL DEFAULT store.new_incarnation(),
    -- Set by a new incarnation: what the records ask for may already have been done.
    effects_paused boolean NOT NULL DEFAULT false,
    revision bigint NOT NULL DEFAULT 0
);

CREATE TABLE store.leases (
    cluster text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    holder text NOT NULL,
    epoch bigint NOT NULL,
    incarnation bigint NOT NULL,
    expire_time timestamptz NOT NULL,
    unbroken_since timestamptz NOT NULL DEFAULT clock_timestamp(),
    follows text[] NOT NULL,
    settled_revision bigint NOT NULL DEFAULT 0,
    report bytea NOT NULL DEFAULT '',
    PRIMARY KEY (cluster, name)
);

-- Rows that fit a page are not compressed, and each page has room to update one in place. An index that is only probed
-- begins with its most telling column, which settles most comparisons.
CREATE TABLE store.entries (
    revision bigint NOT NULL,
    update_time timestamptz NOT NULL,
    -- When the store learned of the end. Retention counts from here, so a wrong clock in a cluster prunes nothing.
    ended_at timestamptz,
    cluster text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    subject_kind text COLLATE "C",
    subject_id text COLLATE "C",
    claim text COLLATE "C",
    body bytea NOT NULL,
    -- The listing. It is NULL throughout for evidence.
    namespace text COLLATE "C",
    name text COLLATE "C",
    create_time timestamptz,
    sequence bigint,
    labels jsonb,
    fields jsonb,
    PRIMARY KEY (id, kind, cluster)
) WITH (fillfactor = 90, toast_tuple_target = 8160);
CREATE INDEX entries_newest ON store.entries (cluster, kind, create_time, sequence, id)
    WHERE create_time IS NOT NULL;
CREATE INDEX entries_by_name ON store.entries (name, namespace, kind, cluster, create_time, sequence, id)
    WHERE name IS NOT NULL;
CREATE INDEX entries_working ON store.entries (cluster, kind, id)
    WHERE ended_at IS NULL OR create_time IS NULL;
CREATE INDEX entries_ended ON store.entries (cluster, kind, ended_at)
    WHERE ended_at IS NOT NULL;
CREATE INDEX entries_ended_by_subject ON store.entries (subject_id, cluster)
    WHERE ended_at IS NOT NULL AND subject_id IS NOT NULL;
-- This is what allows only one live worker per pod.
CREATE UNIQUE INDEX entries_claim ON store.entries (cluster, kind, claim)
    WHERE ended_at IS NULL AND claim IS NOT NULL;

-- The records that have a label, or a value in one of a few fields, in the order of a list. A term is the first eight
-- bytes, big-endian, of the SHA-256 of five texts that each end in a NUL: the cluster, the kind, "label" or "field",
-- the name and the value. A GIN index would have no order, and would be written in full by every update.
CREATE TABLE store.terms (
    term bigint NOT NULL,
    create_time timestamptz NOT NULL,
    sequence bigint NOT NULL,
    id text COLLATE "C" NOT NULL,
    PRIMARY KEY (term, create_time, sequence, id)
);

-- Heartbeats. There is room on each page, and no index on what changes, so that rows are updated in place.
CREATE TABLE store.beats (
    time timestamptz NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (cluster, kind, id)
) WITH (fillfactor = 50);

CREATE TABLE store.history (
    revision bigint NOT NULL,
    record_time timestamptz NOT NULL,
    event_time timestamptz,
    cluster text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    previous_phase text NOT NULL,
    phase text NOT NULL,
    reason text NOT NULL,
    message text NOT NULL,
    object_kind text NOT NULL,
    object_name text NOT NULL,
    object_uid text NOT NULL,
    resource_version text NOT NULL,
    caller text NOT NULL,
    trace_id text NOT NULL,
    PRIMARY KEY (id, kind, cluster, revision)
);

-- One row per transaction. It feeds watches, and recognises a transaction that is sent again.
CREATE TABLE store.log (
    revision bigint NOT NULL,
    commit_time timestamptz NOT NULL,
    transaction_id uuid NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (cluster, revision),
    UNIQUE (transaction_id, cluster)
) WITH (toast_tuple_target = 8160);
-- It is kept too briefly to be worth compressing.
ALTER TABLE store.log ALTER COLUMN record SET STORAGE EXTERNAL;

-- A listing keeps its durations as microseconds, and its times as microseconds since 1970.
CREATE FUNCTION store.to_interval(micros jsonb) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT micros::bigint * interval '1 microsecond'
$$;

CREATE FUNCTION store.to_time(micros jsonb) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT to_timestamp(micros::bigint / 1000000) + micros::bigint % 1000000 * interval '1 microsecond'
$$;

CREATE VIEW store.records AS
SELECT kind, cluster, namespace, name, id AS uid, labels, fields, create_time, update_time,
       fields ->> 'phase' AS phase,
       fields ->> 'reason' AS reason,
       fields ->> 'message' AS message,
       (fields -> 'managed')::boolean AS managed,
       store.to_time(fields -> 'observe_time') AS observe_time,
       store.to_time(fields -> 'end_time') AS end_time,
       (SELECT nullif(h.trace_id, '') FROM store.history h
        WHERE (h.cluster, h.kind, h.id) = (e.cluster, e.kind, e.id) ORDER BY h.revision DESC LIMIT 1) AS trace_id
FROM store.entries e
WHERE create_time IS NOT NULL;

CREATE VIEW builds AS
SELECT cluster, namespace, name, uid, labels, phase, reason, message, managed,
       create_time, update_time, observe_time,
       store.to_time(fields -> 'start_time') AS start_time,
       end_time,
       fields ->> 'source.kind' AS source_kind,
       fields ->> 'source.name' AS source_name,
       fields ->> 'source.uid' AS source_uid,
       fields ->> 'series' AS series,
       fields ->> 'failure_class' AS failure_class,
       fields ->> 'failure_reason' AS failure_reason,
       fields ->> 'failure_node' AS failure_node,
       fields ->> 'output_image' AS output_image,
       (fields -> 'attempt_count')::integer AS attempt_count,
       store.to_interval(fields -> 'duration') AS duration,
       store.to_interval(fields -> 'queue_duration') AS queue_duration,
       store.to_interval(fields -> 'startup_duration') AS startup_duration,
       store.to_interval(fields -> 'run_duration') AS run_duration,
       fields ->> 'definition_uid' AS definition_uid,
       (fields -> 'current')::boolean AS current,
       coalesce(nullif(fields ->> 'trace_id', ''), trace_id) AS trace_id
FROM store.records
WHERE kind = 'build';

CREATE VIEW workers AS
SELECT cluster, namespace, name, uid, labels, phase, reason, message, managed,
       create_time, update_time, observe_time,
       store.to_time(fields -> 'start_time') AS start_time,
       end_time,
       fields ->> 'pool' AS pool,
       fields ->> 'workload.kind' AS workload_kind,
       fields ->> 'pod.name' AS pod_name,
       fields ->> 'pod.uid' AS pod_uid,
       fields ->> 'node' AS node,
       (fields -> 'restart_count')::integer AS restart_count,
       fields ->> 'pool_uid' AS pool_uid,
       (fields -> 'stalled')::boolean AS stalled,
       store.to_time(fields -> 'register_time') AS register_time,
       trace_id
FROM store.records
WHERE kind = 'worker';

CREATE VIEW machines AS
SELECT cluster, namespace, name, uid, labels, phase, reason, message, managed,
       create_time, update_time, observe_time, end_time,
       fields ->> 'health' AS health,
       store.to_time(fields -> 'unready_time') AS unready_time,
       fields ->> 'node.name' AS node_name,
       fields ->> 'node.uid' AS node_uid,
       fields ->> 'provider_id' AS provider_id,
       fields ->> 'fleet' AS fleet,
       fields ->> 'machine_set' AS machine_set,
       fields ->> 'host.name' AS host_name,
       fields ->> 'host.uid' AS host_uid,
       trace_id
FROM store.records
WHERE kind = 'machine';

CREATE VIEW transitions AS
SELECT h.cluster, h.kind, e.namespace, e.name, h.id AS uid, h.revision,
       h.previous_phase, h.phase, h.reason, h.message, h.event_time, h.record_time,
       h.object_kind, h.object_name, h.object_uid, h.resource_version, h.caller, h.trace_id
FROM store.history h
JOIN store.entries e USING (cluster, kind, id);

CREATE VIEW coverage_gaps AS
SELECT cluster, name AS kind, namespace, reason, message, create_time AS start_time, end_time
FROM store.records
WHERE kind = 'gap';

-- Roles belong to the whole server, and the migrating user may not be allowed to make one.
DO $$
BEGIN
    BEGIN
        CREATE ROLE muster_reader NOLOGIN;
    EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege THEN
        NULL;
    END;
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'muster_reader') THEN
        GRANT SELECT ON builds, workers, machines, transitions, coverage_gaps TO muster_reader;
    END IF;
END
$$;
