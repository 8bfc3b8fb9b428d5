//! A private Postgres, with fsync on.

use std::{
    fs::{self, DirBuilder},
    net::SocketAddr,
    os::unix::{
        fs::{DirBuilderExt, chown, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
};

use nix::sys::signal::Signal;
use uuid::Uuid;

use crate::{
    port::Port,
    program::Program,
    sandbox::Sandbox,
    small_disk::SmallDisk,
    tools::{Tool, postgres_user},
};

/// A Postgres server with one superuser, `muster`.
pub struct Postgres {
    /// The server. Killing it is a crash, from which it recovers at the next start.
    pub program: Program,
    sandbox: Sandbox,
    server: PathBuf,
    home: PathBuf,
    port: Port,
    password: String,
    small_disk: Option<SmallDisk>,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.program.kill();
        fs::remove_dir_all(&self.home).ok();
    }
}

impl Postgres {
    /// Makes an empty one and starts it.
    pub async fn create(sandbox: &Sandbox) -> anyhow::Result<Self> {
        Self::initialize(sandbox, None).await?.started().await
    }

    /// Makes an empty one that is not started, for [`Self::start_copy`]. Copying takes a tenth of the time of `initdb`.
    pub async fn create_template(sandbox: &Sandbox) -> anyhow::Result<Self> {
        Self::initialize(sandbox, None).await
    }

    /// Starts an empty one with its data on a [`SmallDisk`] of this size. Each of its standbys gets such a disk too.
    pub async fn create_on_small_disk(sandbox: &Sandbox, bytes: u64) -> anyhow::Result<Self> {
        Self::initialize(sandbox, Some(bytes)).await?.started().await
    }

    async fn initialize(sandbox: &Sandbox, disk_bytes: Option<u64>) -> anyhow::Result<Self> {
        let password = Uuid::new_v4().simple().to_string();
        let postgres = Self::with_no_data(sandbox, Tool::Postgres.path().await?, password, disk_bytes).await?;
        let mut initdb = postgres.tool("initdb");
        // It is on loopback, so the server can do the hashing. A debug build takes half a second over each SCRAM login.
        initdb.command.args(["-D", "data", "-U", "muster", "--pwfile=password", "--auth=password"]);
        initdb.command.args(["--encoding=UTF8", "--no-locale", "--no-sync"]);
        initdb.run().await?;
        Ok(postgres)
    }

    async fn started(mut self) -> anyhow::Result<Self> {
        self.start().await?;
        Ok(self)
    }

    /// Copies a template into a sandbox, and starts the copy.
    pub async fn start_copy(&self, sandbox: &Sandbox) -> anyhow::Result<Self> {
        let copy = Self::with_no_data(sandbox, self.server.clone(), self.password.clone(), None).await?;
        let mut cp = program(sandbox, Path::new("cp"), &copy.home);
        cp.command.arg("-Rp").arg(self.data()).arg("data");
        cp.run().await?;
        copy.started().await
    }

    /// Copies it to a standby, and starts that. The standby follows it through `route`, which must lead to it.
    pub async fn standby(&self, route: &Port) -> anyhow::Result<Self> {
        let disk_bytes = self.small_disk.as_ref().map(|disk| disk.bytes);
        let standby = Self::with_no_data(&self.sandbox, self.server.clone(), self.password.clone(), disk_bytes).await?;
        let mut copy = standby.tool("pg_basebackup");
        copy.command.args(["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]);
        copy.command.args(["-d", &self.url_through(route)]);
        copy.run().await?;
        standby.started().await
    }

    async fn with_no_data(
        sandbox: &Sandbox,
        server: PathBuf,
        password: String,
        disk_bytes: Option<u64>,
    ) -> anyhow::Result<Self> {
        let port = Port::any()?;
        let home = sandbox.root().join(format!("postgres-{}", port.address().port()));
        let password_file = home.join("password");
        DirBuilder::new().mode(0o700).create(&home)?;
        fs::write(&password_file, &password)?;
        if let Some((user, group)) = postgres_user() {
            chown(&password_file, Some(user), Some(group))?;
            chown(&home, Some(user), Some(group))?;
        }
        let mut small_disk = None;
        if let Some(bytes) = disk_bytes {
            let disk = SmallDisk::mount(program(sandbox, Path::new("unshare"), &home), bytes).await?;
            symlink(disk.folder(), home.join("data"))?;
            small_disk = Some(disk);
        }

        let mut program = program(sandbox, &server, &home);
        program.kill_signal = Signal::SIGQUIT;
        program.command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.address().port().to_string()]);
        program.command.args(["-c", "dynamic_shared_memory_type=mmap"]);
        if small_disk.is_some() {
            // By default the write-ahead log may grow to 1 GB.
            program.command.args(["-c", "min_wal_size=32MB", "-c", "max_wal_size=64MB"]);
        }
        Ok(Self { program, sandbox: sandbox.clone(), server, home, port, password, small_disk })
    }

    /// Starts it, and waits until it takes connections.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.program.start()?;
        let (id, file) = (self.program.id().unwrap_or_default(), self.data().join("postmaster.pid"));
        let is_ready = |status: String| status.starts_with(&format!("{id}\n")) && status.trim_end().ends_with("ready");
        self.program.wait_until(async || fs::read_to_string(&file).is_ok_and(is_ready)).await
    }

    /// The URL of its database, with the password.
    pub fn url(&self) -> String {
        self.url_through(&self.port)
    }

    /// The same, for a client that goes through a proxy.
    pub fn url_through(&self, proxy: &Port) -> String {
        format!("postgres://muster:{}@{proxy}/postgres?sslmode=disable", self.password)
    }

    /// The password of `muster`.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The disk that holds its data, if it was made with one.
    pub fn small_disk(&self) -> Option<&SmallDisk> {
        self.small_disk.as_ref()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Its data folder.
    pub fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    /// One of the programs that come with it, such as `pg_dump`, to be run beside its data.
    pub fn tool(&self, name: &str) -> Program {
        program(&self.sandbox, &self.server.with_file_name(name), &self.home)
    }
}

fn program(sandbox: &Sandbox, path: &Path, home: &Path) -> Program {
    let mut program = Program::new(sandbox, &path.file_name().unwrap_or_default().to_string_lossy(), path);
    program.hide_variables(&["PG"]);
    program.command.current_dir(home).env("LC_ALL", "C");
    if let Some((user, group)) = postgres_user() {
        program.command.uid(user).gid(group);
    }
    program
}
