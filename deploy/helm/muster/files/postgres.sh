#!/bin/sh
# Starts the bundled Postgres. It needs only a shell and Postgres's own programs, and runs as any UID.
set -eu
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  rm -rf "$PGDATA.new"
  initdb --pgdata "$PGDATA.new" --username postgres --auth-local trust --auth-host reject --encoding UTF8 --no-locale
  mv "$PGDATA.new" "$PGDATA"
fi
chmod 700 "$PGDATA"
printf 'local all all trust\nhostssl all all all scram-sha-256\n' >"$PGDATA/pg_hba.conf"

# The passwords are set at every start, because the data outlasts an uninstall and the Secret does not.
pg_ctl start --wait --timeout 86400 --options "-c listen_addresses='' -k $PGHOST"
psql --username postgres --quiet --set ON_ERROR_STOP=1 <<'SQL'
SET log_min_error_statement = panic;
SELECT format('CREATE ROLE %I', name) FROM unnest('{muster,muster_owner,muster_reader}'::text[]) name
WHERE to_regrole(name) IS NULL \gexec
SELECT 'CREATE DATABASE muster OWNER muster_owner' WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'muster') \gexec
\set user `cat /secret/password`
\set owner `cat /secret/owner-password`
ALTER ROLE muster LOGIN PASSWORD :'user';
ALTER ROLE muster_owner LOGIN PASSWORD :'owner';
SQL
pg_ctl stop --wait --timeout 86400 --mode fast

# Postgres reads its certificate again only when it is told to.
known=$(cat /secret/tls.crt)
while sleep 10; do
  current=$(cat /secret/tls.crt) || continue
  if [ "$current" != "$known" ] && pg_ctl reload; then known=$current; fi
done &
exec postgres -h '*' -k "$PGHOST" -c ssl=on -c ssl_cert_file=/secret/tls.crt -c ssl_key_file=/secret/tls.key
