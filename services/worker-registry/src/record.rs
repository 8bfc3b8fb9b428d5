//! Workers as the store and filters see them.

use muster_api::{
    store::Key,
    v1::{Worker, worker::Phase},
};
use muster_model::{Field, Kind, record_header};

pub(crate) struct Workers;

impl Kind for Workers {
    type Record = Worker;
    const NAME: &'static str = "worker";
    const FIELDS: &'static [Field<Worker>] = &[
        Field::Text("pool", |worker| Some(&worker.pool)),
        Field::Text("workload.kind", |worker| Some(&worker.workload.as_ref()?.kind)),
        Field::Text("workload.uid", |worker| Some(&worker.workload.as_ref()?.uid)),
        Field::Text("pod.name", |worker| Some(&worker.pod.as_ref()?.name)),
        Field::Text("pod.uid", |worker| Some(&worker.pod.as_ref()?.uid)),
        Field::Text("node", |worker| Some(&worker.node)),
        Field::Number("restart_count", |worker| Some(worker.restart_count.into())),
        Field::Time("start_time", |worker| worker.start_time),
        Field::Time("end_time", |worker| worker.end_time),
    ];
    record_header!(Phase);

    fn is_ended(worker: &Worker) -> bool {
        matches!(worker.phase(), Phase::Stopped | Phase::Failed | Phase::Lost)
    }

    fn subject(worker: &Worker) -> Option<Key> {
        worker.pod.as_ref().map(|pod| Key::new(&pod.kind, &pod.uid))
    }

    fn claim(worker: &Worker) -> String {
        worker.pod.clone().unwrap_or_default().uid
    }
}
