//! Builds as the store and filters see them.

use muster_api::{
    store::Key,
    v1::{Build, build::Phase},
};
use muster_model::{Field, Kind, record_header};

pub(crate) struct Builds;

impl Kind for Builds {
    type Record = Build;
    const NAME: &'static str = "build";
    const FIELDS: &'static [Field<Build>] = &[
        Field::Text("source.kind", |build| Some(&build.source.as_ref()?.kind)),
        Field::Text("source.name", |build| Some(&build.source.as_ref()?.name)),
        Field::Text("source.uid", |build| Some(&build.source.as_ref()?.uid)),
        Field::Text("series", |build| Some(&build.series)),
        Field::Time("start_time", |build| build.start_time),
        Field::Time("end_time", |build| build.end_time),
    ];
    record_header!(Phase);

    fn is_ended(build: &Build) -> bool {
        !matches!(build.phase(), Phase::Unspecified | Phase::Pending | Phase::Running | Phase::Suspended)
    }

    fn subject(build: &Build) -> Option<Key> {
        build.source.as_ref().map(|source| Key::new(&source.kind, &source.uid))
    }
}
