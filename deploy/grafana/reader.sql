-- Makes the login "grafana", which can read Muster's views and nothing else. It is safe to run again, and before the
-- first migration. It needs psql 15 or later, and the password in READER_PASSWORD.
\set ON_ERROR_STOP on
\getenv password READER_PASSWORD
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{muster_reader,grafana}'::text[] LOOP
        BEGIN
            EXECUTE format('CREATE ROLE %I', name);
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            NULL;
        END;
    END LOOP;
END
$$;
GRANT muster_reader TO grafana;
ALTER ROLE grafana LOGIN PASSWORD :'password';
ALTER ROLE grafana SET statement_timeout = '30s';
