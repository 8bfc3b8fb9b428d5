"""A worker that registers with Muster, sends heartbeats, drains when told to, and works on while Muster is down."""

import os
import threading
import time
from pathlib import Path

import grpc
from muster.v1 import worker_registry_pb2 as api
from muster.v1.worker_registry_pb2_grpc import WorkerRegistryStub

RECONNECT = [("grpc.max_reconnect_backoff_ms", 1000)]  # By default gRPC waits for up to two minutes.
task = ""  # The work in hand.
draining = False
lock = threading.Lock()  # Held across a heartbeat, so that "idle" is still true when Muster answers "drain".


def connect(address: str) -> grpc.Channel:
    if "MUSTER_TOKEN_FILE" not in os.environ:
        return grpc.insecure_channel(address, RECONNECT)

    class Token(grpc.AuthMetadataPlugin):  # Read for every call, because the kubelet renews it.
        def __call__(self, context: grpc.AuthMetadataContext, callback: grpc.AuthMetadataPluginCallback) -> None:
            callback((("authorization", f"Bearer {Path(os.environ['MUSTER_TOKEN_FILE']).read_text().strip()}"),), None)

    tls = grpc.ssl_channel_credentials(Path(os.environ["MUSTER_TLS_CA"]).read_bytes())
    credentials = grpc.composite_channel_credentials(tls, grpc.metadata_call_credentials(Token()))
    return grpc.secure_channel(address, credentials, RECONNECT)


def report() -> None:
    global draining
    registry = WorkerRegistryStub(connect(os.environ["MUSTER_WORKERS"]))
    me = {field: os.environ[field.upper()] for field in ("namespace", "pool", "pod_name", "pod_uid")}
    uid, period = "", 1.0
    while True:
        try:
            uid = uid or registry.RegisterWorker(api.RegisterWorkerRequest(**me), timeout=2).worker.uid
            with lock:
                reply = registry.HeartbeatWorker(api.HeartbeatWorkerRequest(uid=uid, busy=bool(task), note=task), 2)
                draining = reply.instruction == reply.DRAIN
            uid, period = "" if reply.instruction == reply.ENDED else uid, reply.heartbeat_period.seconds
        except grpc.RpcError as error:
            print("cannot report to Muster:", error.code(), flush=True)
        time.sleep(period)


threading.Thread(target=report, daemon=True).start()
while True:
    with lock:
        task = "" if draining else f"task {time.time():.1f}"
    time.sleep(0.5)  # Do the work here.
    print(f"finished {task}" if task else "drained", flush=True)
