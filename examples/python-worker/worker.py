"""A worker that registers with Muster, sends heartbeats, drains when told to, and works on while Muster is down."""

import os
import threading
import time

import grpc
from muster.v1 import worker_registry_pb2 as api
from muster.v1.worker_registry_pb2_grpc import WorkerRegistryStub

RECONNECT = [("grpc.max_reconnect_backoff_ms", 1000)]  # By default gRPC waits for up to two minutes.
task = ""  # The work in hand.
draining = False
lock = threading.Lock()  # Held across a heartbeat, so that "idle" is still true when Muster answers "drain".


def report() -> None:
    global draining
    registry = WorkerRegistryStub(grpc.insecure_channel(os.environ["MUSTER_WORKERS"], RECONNECT))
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
