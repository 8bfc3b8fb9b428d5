//! Who may read findings, and which findings a record is a member of.

use muster_api::{
    store::{Filter, filter::test::Operator},
    v1::{Build, Explanation, Finding, FindingReference, Worker},
};
use muster_auth::{Caller, Right};
use muster_model::{
    Header,
    kinds::{Findings, Record},
};
use tonic::Status;

use crate::{access::right_on, records::Reader};

/// The most findings that are searched for a record, newest first.
const MOST_SEARCHED: usize = 100;

/// The rights that reading findings needs besides its own, because a finding names builds and workers.
pub fn rights_to_members(namespace: &str) -> [Right; 2] {
    [Build::INFO, Worker::INFO].map(|kind| right_on("list", kind, namespace))
}

async fn may_get_findings(caller: &Caller, namespace: &str) -> Result<bool, Status> {
    for right in [right_on("get", Finding::INFO, namespace)].into_iter().chain(rights_to_members(namespace)) {
        if !caller.may(right).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Reader {
    /// Adds to a record's explanation the findings that it is a member of. A caller who may see a whole finding is pointed
    /// to that, and others to the share of the record's namespace.
    pub async fn add_findings(
        &self,
        caller: &Caller,
        member: Header<'_>,
        series: &str,
        explanation: &mut Explanation,
    ) -> Result<(), Status> {
        let (findings, created) = (self.records::<Findings>(), member.create_time.unwrap_or_default());
        let may_have_it = Filter::all([
            Filter::field("start_time", Operator::Greater, member.update_time.unwrap_or_default()).negated(),
            Filter::field("end_time", Operator::Less, created).negated(),
            Filter::any([Filter::equal("subject_kind", "Series").negated(), Filter::equal("subject", series)]),
        ]);
        let (mut found, _) = findings.newest(member.cluster, member.namespace, may_have_it, MOST_SEARCHED).await?;
        found.retain(|finding| finding.members.iter().any(|it| it.uid == member.uid));
        if found.is_empty() || !may_get_findings(caller, member.namespace).await? {
            return Ok(());
        }
        for mut finding in found {
            if !finding.whole_uid.is_empty() && may_get_findings(caller, "").await? {
                let whole = Filter::equal("uid", finding.whole_uid.as_str());
                finding = findings.newest(member.cluster, "", whole, 1).await?.0.pop().unwrap_or(finding);
            }
            let Finding { namespace, name, uid, message, .. } = finding;
            explanation.findings.push(FindingReference { namespace, name, uid, message });
        }
        Ok(())
    }
}
