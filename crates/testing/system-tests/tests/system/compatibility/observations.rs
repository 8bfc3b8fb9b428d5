//! A release's observations and feeds must decode with no field left over.

use muster_api::store::*;
use muster_model::{ObjectState, Observed, Seen, feed::FEED};
use prost::Message;

use crate::harness::Lab;

pub(super) async fn assert_all_decode_whole(lab: &Lab) {
    macro_rules! check {
        ($($state:ty),*) => { [$((<$state>::KIND, check_kind::<$state>(lab).await)),*] };
    }
    let counts = check![
        AdmissionState,
        ArgoRolloutState,
        AutoscalerState,
        CertificateRequestState,
        ConfigMapState,
        CronJobState,
        DaemonSetState,
        DeploymentState,
        EventState,
        HealthCheckState,
        HostState,
        InfrastructureState,
        JobState,
        MachineSetState,
        MachineState,
        NodeState,
        PodState,
        ReplicaSetState,
        RunState,
        RunnerState,
        StatefulSetState
    ];
    // Only the kind of an observation begins with a capital.
    let select = "SELECT count(*) FROM store.entries WHERE kind ~ '^[A-Z]'";
    let stored: i64 = sqlx::query_scalar(select).fetch_one(&mut lab.backend.sql().await).await.unwrap();
    let checked: usize = counts.iter().map(|(_, count)| count).sum();
    assert!(stored > 0 && Ok(stored) == checked.try_into(), "of {stored} observations, these were checked: {counts:?}");

    for body in lab.stored_bodies(FEED).await {
        decode_whole::<Feed>(&body);
    }
}

/// Checks the observations that have this state, and counts them.
async fn check_kind<State: ObjectState + std::fmt::Debug>(lab: &Lab) -> usize {
    let bodies = lab.stored_bodies(State::KIND).await;
    for body in &bodies {
        let observation = decode_whole::<Observation>(body);
        decode_whole::<State>(&observation.state);
        let seen = Seen::from(Observed::<State>::decode(body).unwrap());
        assert!(seen.last().is_some(), "rules can conclude nothing from {observation:?}");
    }
    bodies.len()
}

/// Decoding drops a field that this version does not know, and the message then encodes to fewer bytes.
fn decode_whole<M: Message + Default + std::fmt::Debug>(bytes: &[u8]) -> M {
    let message = M::decode(bytes).unwrap();
    assert_eq!(message.encoded_len(), bytes.len(), "a field was dropped from {message:?}");
    message
}
