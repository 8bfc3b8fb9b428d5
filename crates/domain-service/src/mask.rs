//! Update masks (AIP-134).

use muster_api::{error::Fault, text::quote};
use tonic::Status;

/// A field that callers set, and how to copy it from one record to another.
pub type Settable<R> = (&'static str, fn(&mut R, &R));

/// `onto`, with the fields that `paths` names taken from `given`. With no paths, those that `given` sets.
/// A path may also name all the fields under it, as `template` does `template.image`.
pub fn masked<R: Default + PartialEq>(
    settable: &[Settable<R>],
    mut onto: R,
    given: &R,
    paths: &[String],
) -> Result<R, Status> {
    let covers = |path: &str, name: &str| {
        path == "*" || name.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let names: Vec<_> = settable.iter().map(|(name, _)| *name).collect();
    if let Some(path) = paths.iter().find(|path| !names.iter().any(|name| covers(path, name))) {
        let problem = format!("{} cannot be set; these can: {}", quote(path), names.join(", "));
        return Err(Fault::InvalidField.in_field("update_mask", problem));
    }
    for (name, copy) in settable {
        let alone = |from: &R| {
            let mut alone = R::default();
            copy(&mut alone, from);
            alone
        };
        if paths.iter().any(|path| covers(path, name)) || (paths.is_empty() && alone(given) != alone(&R::default())) {
            copy(&mut onto, given);
        }
    }
    Ok(onto)
}
