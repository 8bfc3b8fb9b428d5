//! A full disk can refuse heartbeats while the registry's lease, whose row needs no more room, is still renewed.

use std::time::Duration;

use muster_api::{Time, error::Fault};

use super::*;
use crate::harness::assert_refused;

#[tokio::test]
async fn heartbeats_that_postgres_refuses_do_not_count_as_silence() {
    let lab = Lab::start().await;
    let deployment = lab.deploy("queue", 1, &[("heartbeat-period", "1s"), ("heartbeat-timeout", "8s")]).await;
    let (pod, mut sql) = (lab.running_pods(&deployment).await.remove(0), lab.backend.sql().await);
    let worker = lab.register("queue", &pod).await.unwrap();
    let refuse = "
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE 'could not extend file: No space left on device' USING ERRCODE = 'disk_full'; END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON store.beats EXECUTE FUNCTION no_room()";
    sqlx::raw_sql(refuse).execute(&mut sql).await.unwrap();

    let past_the_timeout = Some(Time::from(jiff::Timestamp::now()) + Duration::from_secs(9));
    let send_and_list = async || {
        let heartbeat = HeartbeatWorkerRequest { uid: worker.uid.clone(), ..Default::default() };
        assert_refused(lab.registry().heartbeat_worker(heartbeat).await, Fault::StoreUnavailable, "No space left");
        lab.workers("").await
    };
    let is_decided =
        |list: &ListWorkersResponse| list.freshness.as_ref().is_some_and(|it| it.confirmed_through > past_the_timeout);
    until_ok(send_and_list, is_decided).await;
    assert_eq!(lab.worker(&worker, "pool = queue").await.reason, "Ready");

    sqlx::raw_sql("DROP TRIGGER no_room ON store.beats").execute(&mut sql).await.unwrap();
    lab.worker(&worker, "reason = HeartbeatTimeout").await;
}
