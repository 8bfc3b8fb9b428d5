//! A bad setting stops the process at once, and is named.

use muster_sandbox::{Port, Program, Sandbox};

use crate::harness::binary;

#[tokio::test]
async fn bad_settings_are_named_and_secrets_are_not_repeated() {
    let (sandbox, free, taken) = (Sandbox::new().unwrap(), Port::any().unwrap(), Port::any().unwrap());
    let _listener = std::net::TcpListener::bind(taken.address()).unwrap();
    let (garbled, taken) = (sandbox.files().join("garbled"), taken.to_string());
    std::fs::write(&garbled, "users: [{name: me, user: {token: hunter2}\n").unwrap();

    let cases = [
        ("build-tracker", "MUSTER_AUTH", "kubernetes", "set MUSTER_AUTH=none"),
        ("state-store", "MUSTER_AUTH", "kubernetes", "MUSTER_SERVICE_ACCOUNTS"),
        ("state-store", "MUSTER_SERVICE_ACCOUNTS", "muster", "NAMESPACE/PREFIX"),
        ("state-store", "MUSTER_MIGRATION_DATABASE_URL", "hunter2", "not a Postgres URL"),
        ("state-store", "MUSTER_TLS_CERT", "/tls.crt", "--tls-key"),
        ("worker-registry", "MUSTER_TLS_CA", garbled.to_str().unwrap(), "must begin with https://"),
        ("worker-registry", "MUSTER_TOKEN_FILE", "/nonexistent", "cannot read /nonexistent"),
        ("machine-health", "MUSTER_BOOTSTRAP_GRACE", "20", "a duration with a unit"),
        ("build-tracker", "MUSTER_AUTH", "maybe", "possible values: kubernetes, none"),
        ("build-tracker", "MUSTER_LEASE_DURATION", "10", "a duration with a unit"),
        ("build-tracker", "MUSTER_LEASE_DURATION", "5ms", "from 1s to 1h"),
        ("build-tracker", "MUSTER_STORE", "localhost:7400", "such as http://127.0.0.1:7400"),
        ("build-tracker", "MUSTER_CLUSTER", "Prod EU", "lower-case"),
        ("build-tracker", "MUSTER_LISTEN", "7402", "invalid socket address"),
        ("build-tracker", "MUSTER_LISTEN", &taken, "cannot listen on"),
        ("build-tracker", "MUSTER_BUILD_SELECTOR", "team: infra", "is not a label requirement"),
        ("build-tracker", "MUSTER_LOG", "verbose", "expected levels"),
        ("kube-watcher", "MUSTER_NAMESPACES", "a b", "separate names with commas"),
        ("kube-watcher", "KUBECONFIG", garbled.to_str().unwrap(), "cannot be parsed"),
        ("state-store", "DATABASE_URL", "mysql://me:hunter2@localhost/db", "not a Postgres URL"),
        ("state-store", "DATABASE_URL", "postgres://me:hunter2#@localhost/db", "percent-encoded"),
        ("state-store", "MUSTER_RETENTION", "builds=7d", "the kinds are build, schedule, build_definition, worker"),
    ];
    for (number, (service, variable, value, advice)) in cases.into_iter().enumerate() {
        let mut program = Program::new(&sandbox, &number.to_string(), binary());
        let command = program
            .command
            .args(["serve", service])
            .env_clear()
            .env("MUSTER_AUTH", "none")
            .env("HOME", sandbox.files());
        command.env("MUSTER_ADMIN_LISTEN", free.to_string()).env("DATABASE_URL", format!("postgres://{taken}"));
        command.env("MUSTER_STORE", format!("http://{taken}")).env(variable, value);
        let printed = program.run().await.unwrap_err().to_string();
        assert!(printed.to_uppercase().contains(variable) && printed.contains(advice), "{variable}={value}: {printed}");
        assert!(!printed.contains("hunter2"), "{printed}");
    }
}
