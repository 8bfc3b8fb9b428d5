//! A real PgBouncer in front of a sandbox's Postgres.

use std::path::{Path, PathBuf};

use muster_sandbox::{Port, Program};
use tokio::net::TcpStream;

use super::backend::Backend;

/// conda-forge has no PgBouncer. This unpacks Debian's or Ubuntu's package into the current folder, and needs no root.
const FETCH: &str = r#"
    mkdir -p lists/partial cache
    apt="-qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD/cache -o APT::Sandbox::User=$(id -un)"
    apt-get $apt update
    apt-get $apt download pgbouncer $(apt-cache $apt depends pgbouncer | grep -oE 'lib(event|c-?ares)\S*')
    for package in *.deb; do dpkg-deb --extract "$package" unpacked; done
    mkdir -p unpacked/libraries
    cp -P unpacked/usr/lib/*/lib*.so* unpacked/libraries
    mv unpacked ready"#;

pub struct PgBouncer {
    _program: Program,
    port: Port,
}

impl PgBouncer {
    /// Starts one that has the default settings, apart from these. Each of `modes` is the name of a database that is
    /// pooled in that mode.
    pub async fn start(backend: &Backend, modes: &[&str], settings: &str) -> Self {
        let (sandbox, port, url) = (&backend.wiring.sandbox, Port::any().unwrap(), backend.postgres.url());
        let password = url.split([':', '@']).nth(2).unwrap();
        let server =
            format!("host=127.0.0.1 port={} user=muster password={password}", backend.postgres.address().port());
        let databases: Vec<_> =
            modes.iter().map(|mode| format!("{mode} = {server} dbname=postgres pool_mode={mode}")).collect();
        let listen = format!("listen_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =", port.address().port());
        let file = sandbox.files().with_file_name(format!("pgbouncer-{}.ini", port.address().port()));
        let text =
            format!("[databases]\n{}\n[pgbouncer]\n{listen}\nauth_type = any\n{settings}\n", databases.join("\n"));
        std::fs::write(&file, text).unwrap();

        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pgbouncer");
        let mut program = Program::new(sandbox, "pgbouncer", find(backend, &folder).await);
        program.command.env("LD_LIBRARY_PATH", folder.join("ready/libraries")).arg(file);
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

/// An installed PgBouncer, or else one that is fetched into `folder` once.
async fn find(backend: &Backend, folder: &Path) -> PathBuf {
    let fetched = folder.join("ready/usr/sbin/pgbouncer");
    let installed = ["/usr/sbin/pgbouncer", "/usr/bin/pgbouncer", "/usr/local/bin/pgbouncer"].map(PathBuf::from);
    if let Some(found) = installed.into_iter().chain([fetched.clone()]).find(|path| path.exists()) {
        return found;
    }
    std::fs::create_dir_all(folder).unwrap();
    let mut fetch = Program::new(&backend.wiring.sandbox, "fetch-pgbouncer", "sh");
    fetch.command.current_dir(folder).args(["-ec", FETCH]);
    fetch.run().await.expect("PgBouncer is not installed, and apt could not fetch it; install it");
    fetched
}
