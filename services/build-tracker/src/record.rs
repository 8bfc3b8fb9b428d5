//! Builds and definitions as the store and filters see them.

use muster_api::{
    duration::from_proto,
    store::Key,
    v1::{
        Build, BuildDefinition,
        build::{FailureClass, Phase},
        build_definition,
    },
};
use muster_model::{Field, Kind, record_header};
use strum::VariantNames;

/// The names of the failure classes.
pub(crate) const FAILURE_CLASSES: &[&str] = FailureClass::VARIANTS.split_at(1).1;

/// The kind of record that a build is.
pub struct Builds;

impl Kind for Builds {
    type Record = Build;
    type Private = ();
    const NAME: &'static str = "build";
    const FIELDS: &'static [Field<Build>] = &[
        Field::Text("source.kind", |build| Some(&build.source.as_ref()?.kind)),
        Field::Text("source.name", |build| Some(&build.source.as_ref()?.name)),
        Field::Text("source.uid", |build| Some(&build.source.as_ref()?.uid)),
        Field::Text("series", |build| Some(&build.series)),
        Field::Time("start_time", |build| build.start_time),
        Field::Time("end_time", |build| build.end_time),
        Field::Duration("duration", |build| from_proto(build.duration)),
        Field::Duration("queue_duration", |build| from_proto(build.queue_duration)),
        Field::Duration("startup_duration", |build| from_proto(build.startup_duration)),
        Field::Duration("run_duration", |build| from_proto(build.run_duration)),
        Field::Number("attempt_count", |build| Some(attempt_count(build).into())),
        Field::Choice("failure_class", FAILURE_CLASSES, |build| {
            (build.failure_class() != FailureClass::Unspecified).then(|| build.failure_class().as_str_name())
        }),
        Field::Text("failure_reason", |build| Some(&build.failure_reason)),
        Field::Text("failure_node", |build| Some(&build.failure_node)),
        Field::Text("output_image", |build| Some(&build.output_image)),
        Field::Flag("details_pending", |build| build.details_pending),
        Field::Text("definition_uid", |build| Some(&build.definition_uid)),
        Field::Flag("current", |build| build.current),
        Field::Text("trace_id", |build| Some(&build.trace_id)),
    ];
    record_header!(Phase);

    fn is_ended(build: &Build) -> bool {
        !build.phase().is_open()
    }

    /// A current build stays in memory, and out of retention's reach, for as long as its definition does.
    fn subject(build: &Build) -> Option<Key> {
        if build.current {
            Some(Key::new(Definitions::NAME, &build.definition_uid))
        } else {
            build.source.as_ref().map(|source| Key::new(&source.kind, &source.uid))
        }
    }
}

/// How many pods a build has had.
pub(crate) fn attempt_count(build: &Build) -> i32 {
    i32::try_from(build.attempts.len()).unwrap_or(i32::MAX).saturating_add(build.omitted_attempt_count)
}

/// The kind of record that a definition is.
pub struct Definitions;

impl Kind for Definitions {
    type Record = BuildDefinition;
    type Private = ();
    const NAME: &'static str = "build_definition";
    const IS_DECLARED: bool = true;
    const FIELDS: &'static [Field<BuildDefinition>] = &[
        Field::Flag("paused", |definition| definition.paused),
        Field::Text("input_config_map", |definition| Some(&definition.input_config_map)),
        Field::Text("last_good_image", |definition| Some(&definition.last_good_image)),
    ];
    record_header!(build_definition::Phase);

    fn is_ended(definition: &BuildDefinition) -> bool {
        definition.phase() == build_definition::Phase::Deleted
    }

    fn subject(_: &BuildDefinition) -> Option<Key> {
        None
    }

    fn claim(definition: &BuildDefinition) -> String {
        format!("{}/{}", definition.namespace, definition.name)
    }
}
