//! The fields that callers set. Update masks and manifests are both made from these lists.

use crate::v1::{BuildDefinition, MachineHealthPolicy, MachineSet, WorkerPool};

/// A field's path, and how to copy it from one record to another.
pub type Field<R> = (&'static str, fn(&mut R, &R));

/// A record that callers change.
pub trait Settable: Sized + 'static {
    /// In the order of a manifest.
    const FIELDS: &'static [Field<Self>];
}

macro_rules! settable {
    ($record:ty: $($name:ident $(. $part:ident)?),*) => {
        impl Settable for $record {
            const FIELDS: &'static [Field<Self>] = &[$(settable!(@field $name $($part)?)),*];
        }
    };
    (@field $name:ident) => { (stringify!($name), |to, from| to.$name.clone_from(&from.$name)) };
    (@field $name:ident $part:ident) => {
        (concat!(stringify!($name), ".", stringify!($part)), |to, from| {
            to.$name.get_or_insert_default().$part = from.$name.clone().unwrap_or_default().$part;
        })
    };
}

settable!(BuildDefinition: labels, paused, failed_job_retention, inputs, input_config_map, job_template);
settable!(MachineSet: labels, replicas, paused, delete_order, drain_timeout,
    template.selector, template.image, template.user_data_secret);
settable!(MachineHealthPolicy: labels, selector, remediate, max_unhealthy, startup_timeout, provision_timeout,
    node_conditions);
settable!(WorkerPool: managed, desired, paused, halted,
    settings.start_timeout, settings.heartbeat_period, settings.heartbeat_timeout, settings.stop_grace,
    settings.crash_loop_restarts, settings.crash_loop_window, settings.max_replacements, settings.halt_on_crash_loop);
