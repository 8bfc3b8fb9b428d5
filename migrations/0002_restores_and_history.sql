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
-- The others get their new incarnation here. An older store that is still running would give them one itself, and
-- would pause their effects too.
UPDATE store.clusters SET server = store.server(), incarnation = store.new_incarnation() WHERE server <> store.server();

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

-- A listing's most common fields have short keys, and empty text and false are left out. These functions read a field
-- by its name. Postgres works the key out once, when it plans a query.
CREATE FUNCTION store.key(name text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN coalesce('{
        "attempt_count":"A", "duration":"B", "end_time":"C", "message":"D", "node":"E", "observe_time":"F",
        "phase":"G", "pod.name":"H", "pod.uid":"I", "pool_uid":"J", "queue_duration":"K", "reason":"L",
        "restart_count":"M", "run_duration":"N", "series":"O", "source.kind":"P", "source.name":"Q",
        "source.uid":"R", "start_time":"S", "startup_duration":"T", "workload.kind":"U", "workload.uid":"V"
    }'::jsonb ->> name, name);
CREATE FUNCTION store.text(fields jsonb, name text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN coalesce(fields ->> store.key(name), '');
CREATE FUNCTION store.flag(fields jsonb, name text) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN coalesce((fields -> store.key(name))::boolean, false);
CREATE FUNCTION store.count(fields jsonb, name text) RETURNS integer LANGUAGE sql IMMUTABLE
    RETURN (fields -> store.key(name))::integer;
CREATE FUNCTION store.duration(fields jsonb, name text) RETURNS interval LANGUAGE sql IMMUTABLE
    RETURN store.to_interval(fields -> store.key(name));
CREATE FUNCTION store.time(fields jsonb, name text) RETURNS timestamptz LANGUAGE sql STABLE
    RETURN store.to_time(fields -> store.key(name));

-- A Job's labels repeat its name and its UID. Where one equals the column "name" or "subject_id", it is left out of
-- "labels", and a bit of "job_labels" stands for it. The store's job_labels.rs has the same table.
ALTER TABLE store.entries ADD job_labels smallint NOT NULL DEFAULT 0;
CREATE FUNCTION store.all_labels(labels jsonb, job_labels smallint, name text, subject_id text) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN CASE WHEN job_labels = 0 THEN labels ELSE labels || jsonb_strip_nulls(jsonb_build_object(
        'batch.kubernetes.io/job-name', CASE WHEN job_labels & 1 > 0 THEN name END,
        'job-name', CASE WHEN job_labels & 2 > 0 THEN name END,
        'batch.kubernetes.io/controller-uid', CASE WHEN job_labels & 4 > 0 THEN subject_id END,
        'controller-uid', CASE WHEN job_labels & 8 > 0 THEN subject_id END)) END;

-- Postgres rewrites a column only if no view uses it. Dropping the views would lose their grants, and fail if users
-- have views on them. So this one does without two columns for a moment.
CREATE OR REPLACE VIEW store.records AS
SELECT kind, cluster, namespace, name, id AS uid, NULL::jsonb AS labels, NULL::jsonb AS fields, create_time, update_time,
       NULL::text AS phase, NULL::text AS reason, NULL::text AS message, NULL::boolean AS managed,
       NULL::timestamptz AS observe_time, NULL::timestamptz AS end_time, NULL::text AS trace_id
FROM store.entries;

-- Rewrites every listing. A build had no field "node", and gets the Node that it failed on.
CREATE FUNCTION store.shorten(fields jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(store.key(key), value), '{}')
            FROM jsonb_each(jsonb_build_object('node', fields -> 'failure_node') || fields)
            WHERE value NOT IN ('""', 'false', 'null'));
END
$$;
DROP INDEX store.entries_ended_by_subject, store.entries_newest, store.entries_by_name;
ALTER TABLE store.entries
    SET (fillfactor = 100),
    ALTER fields TYPE jsonb USING store.shorten(fields),
    ALTER job_labels TYPE smallint USING
          CASE WHEN labels ->> 'batch.kubernetes.io/job-name' = name THEN 1 ELSE 0 END
        + CASE WHEN labels ->> 'job-name' = name THEN 2 ELSE 0 END
        + CASE WHEN labels ->> 'batch.kubernetes.io/controller-uid' = subject_id THEN 4 ELSE 0 END
        + CASE WHEN labels ->> 'controller-uid' = subject_id THEN 8 ELSE 0 END,
    ALTER labels TYPE jsonb USING labels - ARRAY[
        CASE WHEN labels ->> 'batch.kubernetes.io/job-name' = name THEN 'batch.kubernetes.io/job-name' END,
        CASE WHEN labels ->> 'job-name' = name THEN 'job-name' END,
        CASE WHEN labels ->> 'batch.kubernetes.io/controller-uid' = subject_id THEN 'batch.kubernetes.io/controller-uid' END,
        CASE WHEN labels ->> 'controller-uid' = subject_id THEN 'controller-uid' END];
DROP FUNCTION store.shorten;
CREATE INDEX entries_by_subject ON store.entries USING hash (subject_id);

-- These two end in a record's place in lists, and no longer in its id. In the second, a hash stands for three columns.
CREATE INDEX entries_newest ON store.entries (cluster, kind, create_time, sequence) WHERE create_time IS NOT NULL;
CREATE FUNCTION store.name_scope(cluster text, kind text, namespace text) RETURNS integer LANGUAGE sql IMMUTABLE
    RETURN hashtext(cluster || '/' || kind || '/' || namespace);
CREATE INDEX entries_by_name ON store.entries (name, store.name_scope(cluster, kind, namespace), create_time, sequence)
    WHERE name IS NOT NULL;

CREATE OR REPLACE VIEW store.records AS
SELECT kind, cluster, namespace, name, id AS uid, store.all_labels(labels, job_labels, name, subject_id) AS labels,
       fields, create_time, update_time,
       fields ->> store.key('phase') AS phase,
       store.text(fields, 'reason') AS reason,
       store.text(fields, 'message') AS message,
       store.flag(fields, 'managed') AS managed,
       store.time(fields, 'observe_time') AS observe_time,
       store.time(fields, 'end_time') AS end_time,
       (SELECT nullif(h.trace_id, '') FROM store.history h
        WHERE (h.cluster, h.kind, h.id) = (e.cluster, e.kind, e.id) ORDER BY h.revision DESC LIMIT 1) AS trace_id
FROM store.entries e
WHERE create_time IS NOT NULL;

CREATE OR REPLACE VIEW workers AS
SELECT cluster, namespace, name, uid, labels, phase, reason, message, managed,
       create_time, update_time, observe_time,
       store.time(fields, 'start_time') AS start_time,
       end_time,
       store.text(fields, 'pool') AS pool,
       store.text(fields, 'workload.kind') AS workload_kind,
       store.text(fields, 'pod.name') AS pod_name,
       store.text(fields, 'pod.uid') AS pod_uid,
       store.text(fields, 'node') AS node,
       store.count(fields, 'restart_count') AS restart_count,
       store.text(fields, 'pool_uid') AS pool_uid,
       store.flag(fields, 'stalled') AS stalled,
       store.time(fields, 'register_time') AS register_time,
       trace_id
FROM store.records
WHERE kind = 'worker';

CREATE OR REPLACE VIEW machines AS
SELECT cluster, namespace, name, uid, labels, phase, reason, message, managed,
       create_time, update_time, observe_time, end_time,
       fields ->> store.key('health') AS health,
       store.time(fields, 'unready_time') AS unready_time,
       store.text(fields, 'node.name') AS node_name,
       store.text(fields, 'node.uid') AS node_uid,
       store.text(fields, 'provider_id') AS provider_id,
       store.text(fields, 'fleet') AS fleet,
       store.text(fields, 'machine_set') AS machine_set,
       store.text(fields, 'host.name') AS host_name,
       store.text(fields, 'host.uid') AS host_uid,
       trace_id
FROM store.records
WHERE kind = 'machine';

-- The live records that need attention. Each service keeps the listing field "problem" of its records up to date.
CREATE VIEW problems AS
SELECT cluster, kind, namespace, name, id AS uid, store.all_labels(labels, job_labels, name, subject_id) AS labels,
       fields ->> store.key('problem') AS severity,
       fields ->> store.key('phase') AS phase,
       store.text(fields, 'reason') AS reason,
       store.text(fields, 'message') AS message,
       store.text(fields, 'reconcile_error') AS reconcile_error,
       update_time,
       (SELECT nullif(h.trace_id, '') FROM store.history h
        WHERE (h.cluster, h.kind, h.id) = (e.cluster, e.kind, e.id) ORDER BY h.revision DESC LIMIT 1) AS trace_id
FROM store.entries e
WHERE ended_at IS NULL AND fields ? 'problem' AND store.text(fields, 'whole_uid') = '';

-- Each finding once, without the shares that its namespaces have.
CREATE VIEW findings AS
SELECT cluster, namespace, name, uid, phase, message,
       fields ->> store.key('type') AS type,
       store.text(fields, 'subject_kind') AS subject_kind,
       store.text(fields, 'subject') AS subject,
       store.count(fields, 'record_count') AS record_count,
       fields ->> store.key('failure_class') AS failure_class,
       fields ->> store.key('severity') AS severity,
       store.time(fields, 'start_time') AS start_time,
       create_time, update_time, end_time
FROM store.records
WHERE kind = 'finding' AND store.text(fields, 'whole_uid') = '';

CREATE VIEW notifications AS
SELECT cluster, namespace, name, uid, phase, reason, message,
       store.text(fields, 'route') AS route,
       store.text(fields, 'about_kind') AS about_kind,
       store.text(fields, 'about_name') AS about_name,
       store.text(fields, 'about_uid') AS about_uid,
       store.flag(fields, 'resolves') AS resolves,
       store.count(fields, 'attempt_count') AS attempt_count,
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
       store.time(fields, 'start_time') AS start_time,
       end_time,
       store.text(fields, 'source.kind') AS source_kind,
       store.text(fields, 'source.name') AS source_name,
       store.text(fields, 'source.uid') AS source_uid,
       store.text(fields, 'series') AS series,
       fields ->> store.key('failure_class') AS failure_class,
       store.text(fields, 'failure_reason') AS failure_reason,
       store.text(fields, 'failure_node') AS failure_node,
       store.text(fields, 'output_image') AS output_image,
       store.count(fields, 'attempt_count') AS attempt_count,
       store.duration(fields, 'duration') AS duration,
       store.duration(fields, 'queue_duration') AS queue_duration,
       store.duration(fields, 'startup_duration') AS startup_duration,
       store.duration(fields, 'run_duration') AS run_duration,
       store.text(fields, 'definition_uid') AS definition_uid,
       store.flag(fields, 'current') AS current,
       coalesce(nullif(store.text(fields, 'trace_id'), ''), trace_id) AS trace_id,
       store.text(fields, 'run_uid') AS run_uid,
       store.text(fields, 'failed_step') AS failed_step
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
    node = coalesce(e.fields ->> store.key('node'), store.text(e.fields, 'node.name')),
    owner = CASE WHEN e.kind = 'worker_pool' THEN e.id ELSE store.text(e.fields, 'pool_uid') END,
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

-- A row of this index now gives a record's place in lists, and no longer its id. Records that share a place have one
-- row each, so rows need not be unique. The store's terms.rs says which facts have a row, and why.
DROP TABLE store.terms;
CREATE TABLE store.terms (term bigint NOT NULL, create_time timestamptz NOT NULL, sequence bigint NOT NULL);
ALTER TABLE store.terms REPLICA IDENTITY FULL;
INSERT INTO store.terms
SELECT ('x' || left(encode(sha256(
           convert_to(cluster, 'UTF8') || nul || convert_to(kind, 'UTF8') || nul || convert_to(sort, 'UTF8') || nul
           || convert_to(first, 'UTF8') || nul || convert_to(second, 'UTF8') || nul), 'hex'), 16))::bit(64)::bigint,
       create_time, sequence
FROM (SELECT '\x00'::bytea AS nul) separator, store.entries, LATERAL (
    SELECT 'label', key, value FROM jsonb_each_text(labels)
    UNION ALL
    SELECT * FROM (VALUES
        ('field', 'namespace', namespace),
        ('field', 'failure_class', store.text(fields, 'failure_class')),
        ('field', 'failure_node', store.text(fields, 'failure_node')),
        ('field', 'failure_reason', store.text(fields, 'failure_reason')),
        ('field', 'node', store.text(fields, 'node')),
        ('field', 'phase', store.text(fields, 'phase')),
        ('field', 'pool', store.text(fields, 'pool')),
        ('field', 'problem', store.text(fields, 'problem')),
        ('field', 'series', CASE WHEN store.text(fields, 'phase') <> 'SUCCEEDED' THEN store.text(fields, 'series') END),
        ('series', store.text(fields, 'series'), store.text(fields, 'phase'))) named (sort, first, second)
    WHERE first <> '' AND second <> '') facts (sort, first, second)
WHERE create_time IS NOT NULL;
CREATE INDEX terms_in_order ON store.terms (term, create_time, sequence);

-- The transactions that the change log still has. It recognizes one that is sent again.
CREATE TABLE store.transactions (
    revision bigint NOT NULL,
    id uuid NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    PRIMARY KEY (id, cluster)
);
INSERT INTO store.transactions SELECT revision, transaction_id, cluster FROM store.log;

-- A row of the change log is now a batch of transactions, and has the revision of the last. The column "batch" is a
-- muster.store.v1.LogBatch, compressed with LZ4. Only rows from before this migration have a "record" instead.
ALTER TABLE store.log
    DROP CONSTRAINT log_transaction_id_cluster_key,
    ALTER transaction_id TYPE uuid[] USING ARRAY[transaction_id],
    ALTER record DROP NOT NULL,
    ADD batch bytea,
    ALTER batch SET STORAGE EXTERNAL,
    RESET (toast_tuple_target);
ALTER TABLE store.log RENAME transaction_id TO transaction_ids;

-- The fields that summaries need, packed for each hour of builds by their create_time. A body is a copy of what
-- store.entries holds, and is NULL from a change of its hour until the store has packed the hour again.
CREATE TABLE store.segments (
    hour timestamptz NOT NULL,
    change_time timestamptz NOT NULL,
    revision bigint NOT NULL,
    record_count bigint NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    body bytea,
    -- The latest end_time in the body, in microseconds since 1970.
    latest_end bigint,
    PRIMARY KEY (cluster, hour)
);
-- Decompressing would be most of a summary's time.
ALTER TABLE store.segments ALTER body SET STORAGE EXTERNAL;
INSERT INTO store.segments
SELECT date_trunc('hour', create_time, 'UTC'), now(), 0, count(*), cluster FROM store.entries
WHERE kind = 'build' AND create_time IS NOT NULL GROUP BY 1, cluster;

ANALYZE store.entries, store.terms, store.history;
