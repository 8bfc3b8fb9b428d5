//! Update masks (AIP-134).

use muster_api::error::Fault;
use muster_model::{Kind, kinds::Record};
use muster_text::quote;
use tonic::Status;

/// `onto`, with the fields that `paths` names taken from `given`. With no paths, it takes the fields that `given` sets.
/// A path also names the fields under it: `template` names `template.image`.
pub fn masked<R: Record>(mut onto: R, given: &R, paths: &[String]) -> Result<R, Status> {
    let covers = |path: &str, name: &str| {
        path == "*" || name.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let names: Vec<_> = R::Kind::SETTABLE.iter().map(|(name, _)| *name).collect();
    if let Some(path) = paths.iter().find(|path| !names.iter().any(|name| covers(path, name))) {
        let problem = format!("{} cannot be set; these can: {}", quote(path), names.join(", "));
        return Err(Fault::InvalidField.in_field("update_mask", problem));
    }
    for (name, copy) in R::Kind::SETTABLE {
        let alone = |from: &R| {
            let mut alone = R::default();
            copy(&mut alone, from);
            alone
        };
        let is_named = paths.iter().any(|path| covers(path, name));
        if is_named || (paths.is_empty() && alone(given) != alone(&R::default())) {
            copy(&mut onto, given);
        }
    }
    Ok(onto)
}

#[cfg(test)]
mod tests {
    use muster_api::v1::BuildDefinition;

    use super::*;

    #[test]
    fn a_mask_replaces_what_it_names_and_no_mask_replaces_what_is_set() {
        let old = BuildDefinition {
            paused: true,
            input_config_map: "old".into(),
            last_good_image: "kept".into(),
            ..Default::default()
        };
        let given =
            BuildDefinition { input_config_map: "new".into(), last_good_image: "forged".into(), ..Default::default() };
        for (paths, paused, config_map) in
            [(vec![], true, "new"), (vec!["paused".to_owned()], false, "old"), (vec!["*".to_owned()], false, "new")]
        {
            let expected = BuildDefinition { paused, input_config_map: config_map.into(), ..old.clone() };
            assert_eq!(masked(old.clone(), &given, &paths).unwrap(), expected);
        }
        assert!(masked(old, &given, &["name".into()]).unwrap_err().message().contains(r#""name" cannot be set"#));
    }
}
