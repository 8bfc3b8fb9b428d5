"""The Dockerfile and the Compose file, with buildah and podman. `deploy/test/run test_compose` starts the cluster.

No registry is reached, so the images of Rust and Postgres are stand-ins that are made from local files. The stand-in
for cargo compiles nothing: it hands out the binary that the tests use. Tempo, Prometheus and Grafana are not started.
"""

import json
import os
import shutil
import subprocess
import unittest
from pathlib import Path

from cluster import ROOT, job, kubectl, run, until

WORK = Path.cwd()
SERVICES = ["state-store", "kube-watcher", "worker-registry", "build-tracker", "machine-health", "findings", "gateway"]

# Like the real one, it builds only if a source is newer than the binary. The binary ends with the source's last line.
CARGO = """#!/bin/sh
binary=target/release/muster
[ -e $binary ] && [ ! Cargo.toml -nt $binary ] && exit
mkdir -p target/release && cp /bin/muster $binary && tail -n 1 Cargo.toml >>$binary
"""
# What the Compose file uses of the official image's entrypoint.
POSTGRES_ENTRYPOINT = """#!/bin/sh
set -e
[ $# = 0 ] || exec "$@"
echo "$POSTGRES_PASSWORD" >/var/lib/postgresql/password
initdb --username="$POSTGRES_USER" --pwfile=/var/lib/postgresql/password --auth=scram-sha-256 --encoding=UTF8
echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
exec postgres -c listen_addresses='*' -c unix_socket_directories=
"""
POSTGRES_IMAGE = """
FROM postgres-files
COPY --chmod=755 entrypoint /entrypoint
COPY --chown=999 empty /var/lib/postgresql
RUN echo 'postgres:x:999:999::/:/bin/sh' >>/etc/passwd
ENV PGDATA=/var/lib/postgresql/data
USER 999
ENTRYPOINT ["/entrypoint"]
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def set_up_podman():
    """Keeps all of podman's state in the work folder, and has it run without systemd."""
    settings = f"""
        [containers]
        default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
        log_driver = "k8s-file"
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "none"
        lock_type = "file"
        helper_binaries_dir = ["{ROOT}/target/podman/lib/podman", "{ROOT}/target/podman/bin", "/usr/lib/podman"]
        [network]
        network_config_dir = "{WORK}/podman/networks"
        firewall_driver = "iptables"
    """
    storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{WORK}/podman/images"\nrunroot = "/run/podman-storage"'
    write(WORK / ".config/containers/policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}')
    os.environ["CONTAINERS_CONF"] = write(WORK / "podman/containers.conf", settings)
    os.environ["CONTAINERS_STORAGE_CONF"] = write(WORK / "podman/storage.conf", storage)
    # Buildah keeps cache mounts there.
    os.environ["TMPDIR"] = str(WORK)
    os.environ["DOCKER_HOST"] = "unix:///run/podman.sock"


def build(context, tag, *more):
    run("buildah", "build", "--pull=never", "--network=host", "--format=docker", "--tag", tag, *more, context)


def make_rust_stand_in():
    root = WORK / "rust/root"
    (root / "bin").mkdir(parents=True)
    tools = ["bash", "cp", "dirname", "find", "grep", "install", "mkdir", "sh", "tail", "touch"]
    for program in [ROOT / "target/debug/muster", *map(shutil.which, tools)]:
        # That script copies a program with its libraries.
        run("sh", ROOT / "deploy/rootfs.sh", program, root)
        (root / "usr/local/bin/muster").rename(root / "bin" / Path(program).name)
    run("strip", root / "bin/muster")
    shutil.copy("/usr/bin/ldd", root / "bin")
    Path(write(root / "bin/cargo", CARGO)).chmod(0o755)
    write(WORK / "rust/Dockerfile", "FROM scratch\nCOPY root /\nENV PATH=/bin")
    build(WORK / "rust", "docker.io/library/rust:1.95-bookworm")


def make_postgres_stand_in(name):
    # The node has the files of Postgres, as the chart's stand-in.
    archive = WORK / "postgres.archive"
    run("ctr", "--namespace=k8s.io", "images", "export", archive, f"docker.io/library/{name}")
    loaded = run("podman", "load", "--quiet", "--input", archive).split()[-1]
    run("podman", "tag", loaded, "postgres-files")
    write(WORK / "postgres-image/entrypoint", POSTGRES_ENTRYPOINT)
    write(WORK / "postgres-image/empty/.keep", "")
    write(WORK / "postgres-image/Dockerfile", POSTGRES_IMAGE)
    build(WORK / "postgres-image", f"docker.io/library/{name}")


class Compose(unittest.TestCase):
    @classmethod
    def compose(cls, *words):
        return run("docker-compose", "--project-directory", cls.checkout, *words)

    @classmethod
    def setUpClass(cls):
        set_up_podman()
        cls.checkout = WORK / "checkout"
        files = run("git", "-C", ROOT, "ls-files")
        cls.checkout.mkdir()
        run("tar", "-C", ROOT, "-cf", WORK / "checkout.archive", "--no-recursion", "--files-from=-", stdin=files)
        run("tar", "-C", cls.checkout, "-xf", WORK / "checkout.archive")
        os.environ["KUBECONFIG"] = write(WORK / "inline.yaml", kubectl("config view --flatten"))
        cls.services = json.loads(cls.compose("config", "--format=json"))["services"]
        make_rust_stand_in()
        make_postgres_stand_in(cls.services["postgres"]["image"])

    def build_muster(self, last_line):
        """Builds from a source that ends with this line, and whose time is long past."""
        manifest = self.checkout / "Cargo.toml"
        manifest.write_text(f"{manifest.read_text()}{last_line}\n")
        os.utime(manifest, (0, 0))
        image = f"docker.io/library/{self.services['state-store']['image']}"
        build(self.checkout, image, "--file", self.checkout / self.services["state-store"]["build"]["dockerfile"])
        root = Path(run("podman", "image", "mount", image).strip())
        return (root / "usr/local/bin/muster").read_bytes()

    def test_1_the_cache_of_an_earlier_build_puts_no_stale_binary_in_the_image(self):
        for line in ("# first", "# second"):
            self.assertEqual(self.build_muster(line)[-len(line) - 1 :], f"{line}\n".encode())

    def test_2_the_services_record_a_failed_job_and_grafanas_login_reads_it(self):
        engine = subprocess.Popen(["podman", "system", "service", "--time=0", os.environ["DOCKER_HOST"]])
        self.addCleanup(engine.wait)
        self.addCleanup(engine.terminate)
        until(lambda: self.compose("ls"))
        self.addCleanup(self.compose, "down", "--volumes", "--timeout=1")
        self.compose("up", "--detach", "--no-build", "--pull=never", "postgres", *SERVICES)

        def page(path):
            return run("curl", "--fail-with-body", "--silent", "--show-error", f"http://127.0.0.1:7480{path}")

        until(lambda: not json.loads(page("/v1/builds"))["freshness"].get("stale"))
        manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "tests"}, "spec": job("exit 3")}
        kubectl("create --namespace=default --filename=-", stdin=json.dumps(manifest))
        until(lambda: "exited with code 3" in page("/v1/builds"))
        for path in ("/", "/v1/workers", "/v1/machines", "/v1/findings"):
            page(path)

        # With no systemd, podman runs no health check by itself.
        postgres = self.compose("ps", "--quiet", "postgres").strip()
        run("podman", "healthcheck", "run", postgres)
        self.compose("run", "--rm", "--no-deps", "--no-tty", "reader")
        query = ["psql", "-XAt", "postgres://grafana:reader@127.0.0.1/muster", "-c", "SELECT phase FROM builds"]
        self.assertEqual(run("podman", "exec", postgres, *query).strip(), "FAILED")
        shared_memory = run("podman", "exec", postgres, "busybox", "df", "-m", "/dev/shm").splitlines()[1]
        self.assertEqual(shared_memory.split()[1], "256")
