-- Every commit locks this table first, so taking it first keeps running stores from deadlocking with the migration.
LOCK store.clusters;

-- This row is never changed. Loading a dump writes it anew, which gives it another table OID or transaction id.
CREATE TABLE store.origin (only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row));
INSERT INTO store.origin DEFAULT VALUES;

-- Tells this history of the database from any other: the answer changes with a failover, a restore or a loaded dump.
-- Some managed servers forbid the functions that give the system identifier and the timeline. The server's start time
-- then stands in, so a mere restart looks like a failover. That only makes readers start afresh.
CREATE OR REPLACE FUNCTION store.server() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    server text;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE 'this server is a standby; DATABASE_URL must lead to the primary' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    BEGIN
        SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8) INTO server FROM pg_control_system();
    EXCEPTION WHEN OTHERS THEN
        server := extract(epoch FROM pg_postmaster_start_time());
    END;
    RETURN server || '/' || (SELECT tableoid || '/' || xmin FROM store.origin);
END
$$;

-- A database that is upgraded in place keeps its incarnations, so that watches resume across the upgrade. One that was
-- loaded from a dump must not. The first migration made the table "compatibility" and its row in one transaction, and
-- sqlx made its own table in an earlier one. Loading a dump does not reproduce that.
UPDATE store.clusters SET server = server || '/' || (SELECT tableoid || '/' || xmin FROM store.origin)
WHERE (SELECT xmin FROM store.compatibility) = (SELECT xmin FROM pg_type WHERE typrelid = 'store.compatibility'::regclass)
  AND (SELECT xmin FROM store.compatibility) <> (SELECT xmin FROM pg_type WHERE typrelid = '_sqlx_migrations'::regclass);

ALTER TABLE store.clusters
    -- Why effects are paused. It finishes the sentence "Effects are paused, because ...".
    ADD pause_reason text NOT NULL DEFAULT 'the database was restored or failed over',
    -- The incarnation in which an operator last ran `muster store resume`.
    ADD resumed_incarnation bigint NOT NULL DEFAULT 0;

-- On a record's first transition: how many of the later ones retention has removed.
ALTER TABLE store.history ADD pruned_count integer NOT NULL DEFAULT 0;

-- How a replica of the store tells the others that Postgres refuses its writes. The row is there from the start, so
-- that updating it needs no new page of a full disk.
CREATE TABLE store.write_failure (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    message text NOT NULL DEFAULT '',
    time timestamptz
);
INSERT INTO store.write_failure DEFAULT VALUES;

-- The live records that need attention. Each service keeps the listing field "problem" of its records up to date.
CREATE VIEW problems AS
SELECT cluster, kind, namespace, name, id AS uid, labels,
       fields ->> 'problem' AS severity,
       fields ->> 'phase' AS phase,
       fields ->> 'reason' AS reason,
       fields ->> 'message' AS message,
       fields ->> 'reconcile_error' AS reconcile_error,
       update_time,
       (SELECT nullif(h.trace_id, '') FROM store.history h
        WHERE (h.cluster, h.kind, h.id) = (e.cluster, e.kind, e.id) ORDER BY h.revision DESC LIMIT 1) AS trace_id
FROM store.entries e
WHERE ended_at IS NULL AND fields ? 'problem' AND coalesce(fields ->> 'whole_uid', '') = '';

-- Each finding once, without the shares that its namespaces have.
CREATE VIEW findings AS
SELECT cluster, namespace, name, uid, phase, message,
       fields ->> 'type' AS type,
       fields ->> 'subject_kind' AS subject_kind,
       fields ->> 'subject' AS subject,
       (fields -> 'record_count')::integer AS record_count,
       fields ->> 'failure_class' AS failure_class,
       fields ->> 'severity' AS severity,
       store.to_time(fields -> 'start_time') AS start_time,
       create_time, update_time, end_time
FROM store.records
WHERE kind = 'finding' AND fields ->> 'whole_uid' = '';

CREATE VIEW notifications AS
SELECT cluster, namespace, name, uid, phase, reason, message,
       fields ->> 'route' AS route,
       fields ->> 'about_kind' AS about_kind,
       fields ->> 'about_name' AS about_name,
       fields ->> 'about_uid' AS about_uid,
       (fields -> 'resolves')::boolean AS resolves,
       (fields -> 'attempt_count')::integer AS attempt_count,
       create_time, end_time
FROM store.records
WHERE kind = 'notification';

DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'muster_reader') THEN
        GRANT SELECT ON problems, findings, notifications TO muster_reader;
    END IF;
END
$$;

-- The last two columns are new.
CREATE OR REPLACE VIEW builds AS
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
       coalesce(nullif(fields ->> 'trace_id', ''), trace_id) AS trace_id,
       coalesce(fields ->> 'run_uid', '') AS run_uid,
       coalesce(fields ->> 'failed_step', '') AS failed_step
FROM store.records
WHERE kind = 'build';

-- Records and observations now have fields that an older Muster would erase when it rewrites them.
UPDATE store.compatibility SET oldest_version = 2;

-- An older store that is still running must stop writing at once, and pruning too. Every change adds to the log.
-- A store names the schema version that it knows in each session. One from before this migration names none.
CREATE FUNCTION store.refuse_older_store() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    known bigint := coalesce(nullif(current_setting('muster.schema_version', true), ''), '1');
    needed bigint := (SELECT oldest_version FROM store.compatibility);
BEGIN
    IF known < needed THEN
        RAISE 'the database needs a Muster that knows schema version %, and this one knows only %', needed, known;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER refuse_older_store BEFORE INSERT OR DELETE ON store.log
    FOR EACH STATEMENT WHEN (current_setting('application_name') = 'muster')
    EXECUTE FUNCTION store.refuse_older_store();

-- The timeline finds transitions by their time and place. A weight is a number of muster.v1.TimelineEntry.Weight, and an
-- owner is the uid of a pool.
ALTER TABLE store.history
    ADD namespace text COLLATE "C" NOT NULL DEFAULT '',
    ADD node text COLLATE "C" NOT NULL DEFAULT '',
    ADD owner text COLLATE "C" NOT NULL DEFAULT '',
    ADD weight smallint NOT NULL DEFAULT 1,
    ADD previous_weight smallint NOT NULL DEFAULT 0;

-- A transition that is already stored is weighed by its phases alone, and placed on its record's latest Node.
UPDATE store.history h
SET namespace = e.namespace,
    node = coalesce(e.fields ->> 'node', e.fields ->> 'node.name', e.fields ->> 'failure_node', ''),
    owner = CASE WHEN e.kind = 'worker_pool' THEN e.id ELSE coalesce(e.fields ->> 'pool_uid', '') END,
    weight = CASE WHEN h.phase IN ('FAILED', 'LOST', 'UNREADY', 'DEGRADED') THEN 3 ELSE 1 END,
    previous_weight = CASE WHEN h.previous_phase IN ('FAILED', 'LOST', 'UNREADY', 'DEGRADED') THEN 3
                           WHEN h.previous_phase = '' THEN 0 ELSE 1 END
FROM store.entries e
WHERE (e.id, e.kind, e.cluster) = (h.id, h.kind, h.cluster) AND e.namespace IS NOT NULL;

-- Every revision is above 0. That condition keeps the first index from the queries that are meant for the other three.
CREATE INDEX history_by_time ON store.history
    (cluster, kind, greatest(weight, previous_weight), coalesce(event_time, record_time), revision) WHERE revision > 0;
CREATE INDEX history_by_namespace ON store.history
    (cluster, namespace, kind, greatest(weight, previous_weight), coalesce(event_time, record_time), revision)
    WHERE namespace <> '';
CREATE INDEX history_by_node ON store.history
    (node, cluster, kind, greatest(weight, previous_weight), coalesce(event_time, record_time), revision) WHERE node <> '';
CREATE INDEX history_by_owner ON store.history
    (owner, kind, greatest(weight, previous_weight), coalesce(event_time, record_time), revision) WHERE owner <> '';

-- The Kubernetes Events on the timeline. A body is a muster.v1.Event.
CREATE TABLE store.events (
    revision bigint NOT NULL,
    moment timestamptz NOT NULL,
    ordinal smallint NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    node text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (id, kind, cluster, revision, ordinal)
);
CREATE INDEX events_by_time ON store.events (cluster, kind, moment, revision) WHERE revision > 0;
CREATE INDEX events_by_namespace ON store.events (cluster, namespace, kind, moment, revision) WHERE namespace <> '';
CREATE INDEX events_by_node ON store.events (node, cluster, kind, moment, revision) WHERE node <> '';
CREATE INDEX events_by_owner ON store.events (owner, kind, moment, revision) WHERE owner <> '';

-- The field failure_node is indexed from now on. The first migration says how a term is computed.
INSERT INTO store.terms
SELECT ('x' || left(encode(sha256(hashed), 'hex'), 16))::bit(64)::bigint, create_time, sequence, id
FROM store.entries, LATERAL (
    SELECT string_agg(convert_to(part, 'UTF8') || '\x00'::bytea, ''::bytea ORDER BY place) AS hashed
    FROM unnest(ARRAY[cluster, kind, 'field', 'failure_node', fields ->> 'failure_node'])
        WITH ORDINALITY AS parts (part, place)) joined
WHERE fields ->> 'failure_node' <> '';

-- The fields that summaries need, packed for each hour of builds by their create_time. A body is a copy of what
-- store.entries holds, and is NULL from a change of its hour until the store has packed the hour again.
CREATE TABLE store.segments (
    hour timestamptz NOT NULL,
    change_time timestamptz NOT NULL,
    revision bigint NOT NULL,
    record_count bigint NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    body bytea,
    PRIMARY KEY (cluster, hour)
);
-- Decompressing would be most of a summary's time.
ALTER TABLE store.segments ALTER body SET STORAGE EXTERNAL;
INSERT INTO store.segments
SELECT date_trunc('hour', create_time, 'UTC'), now(), 0, count(*), cluster FROM store.entries
WHERE kind = 'build' AND create_time IS NOT NULL GROUP BY 1, cluster;
