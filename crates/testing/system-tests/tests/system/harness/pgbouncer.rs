//! A real PgBouncer in front of a sandbox's Postgres.

use muster_sandbox::{Port, Program};
use tokio::net::TcpStream;

use super::{backend::Backend, debian};

pub struct PgBouncer {
    _program: Program,
    port: Port,
}

impl PgBouncer {
    /// Starts one that has the default settings, apart from these. Each of `modes` is the name of a database that is
    /// pooled in that mode.
    pub async fn start(backend: &Backend, modes: &[&str], settings: &str) -> Self {
        let (sandbox, port, password) = (&backend.wiring.sandbox, Port::any().unwrap(), backend.postgres.password());
        let server =
            format!("host=127.0.0.1 port={} user=muster password={password}", backend.postgres.address().port());
        let databases: Vec<_> =
            modes.iter().map(|mode| format!("{mode} = {server} dbname=postgres pool_mode={mode}")).collect();
        let listen = format!("listen_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =", port.address().port());
        let file = sandbox.files().with_file_name(format!("pgbouncer-{}.ini", port.address().port()));
        let text =
            format!("[databases]\n{}\n[pgbouncer]\n{listen}\nauth_type = any\n{settings}\n", databases.join("\n"));
        std::fs::write(&file, text).unwrap();

        let found = debian::find(sandbox, "pgbouncer", "usr/sbin/pgbouncer").await;
        let mut program = Program::new(sandbox, "pgbouncer", found.path);
        program.command.env("LD_LIBRARY_PATH", found.libraries).arg(file);
        if nix::unistd::geteuid().is_root() {
            program.command.args(["--user", "nobody"]);
        }
        program.start().unwrap();
        program.wait_until(async || TcpStream::connect(port.address()).await.is_ok()).await.unwrap();
        Self { _program: program, port }
    }

    /// The URL of the database that is pooled in a mode.
    pub fn url(&self, mode: &str) -> String {
        format!("postgres://muster@{}/{mode}?sslmode=disable", self.port)
    }
}
