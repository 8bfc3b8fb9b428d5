//! Which object controls an observed one.

use crate::{store::Observation, v1::ObjectReference};

impl Observation {
    /// The controlling owner, if it has this API group and kind. The kind alone would confuse a Volcano `Job` with a
    /// `Job` of the group `batch`.
    ///
    /// An owner whose apiVersion is not known is matched by its kind.
    pub fn owner_in(&self, group: &str, kind: &str) -> Option<&ObjectReference> {
        // The apiVersion of the core group is just "v1".
        let owner_group = self.owner_api_version.rsplit_once('/').map_or("", |(group, _version)| group);
        let is_in_group = self.owner_api_version.is_empty() || owner_group == group;
        self.owner.as_ref().filter(|owner| is_in_group && owner.kind == kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_matched_by_group_and_kind() {
        for (api_version, kind, is_batch_job) in [
            ("batch/v1", "Job", true),
            ("batch.volcano.sh/v1alpha1", "Job", false),
            ("v1", "Job", false),
            ("batch/v1", "CronJob", false),
            ("", "Job", true),
        ] {
            let owner = Some(ObjectReference { kind: kind.into(), ..ObjectReference::default() });
            let pod = Observation { owner, owner_api_version: api_version.into(), ..Observation::default() };
            assert_eq!(pod.owner_in("batch", "Job").is_some(), is_batch_job, "{api_version} {kind}");
        }
    }
}
