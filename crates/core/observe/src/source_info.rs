//! One row of the table of sources.

use muster_api::store::{EventState, Feed, Observation};
use muster_model::ObjectState;

use crate::{
    events,
    fold::{FoldContext, Folded, Lookup, Unidentified, fold},
    object::group_of,
    source::{Api, Narrowing, Source},
};

/// Which records a source is watched for. Settings turn feeds off by family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Builds, build definitions and schedules.
    Build,
    /// Workers and their pools.
    Pool,
    /// Machines, hosts, machine sets and fleets.
    Machine,
    /// More than one of the other families.
    Shared,
}

/// A Kubernetes kind that Muster watches.
#[derive(Clone, Copy)]
pub struct SourceInfo {
    /// The Kubernetes kind, such as `Job`.
    pub kind: &'static str,
    /// The kind of the entries that store its observations: the [`ObjectState::KIND`] of its state.
    pub stored_kind: &'static str,
    /// Which records it is watched for.
    pub family: Family,
    /// Where it is served.
    pub api: Api,
    /// The `group` of its feeds and observations. A built-in kind has one group, which is stored as the empty string.
    pub groups: &'static [&'static str],
    /// Its name in URLs and RBAC rules.
    pub plural: &'static str,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Which of its objects are watched.
    pub narrowing: Narrowing,
    /// Whether it can be [skipped](crate::Skipped).
    pub optional: bool,
    /// Set if it stands for every kind in its group whose name ends like this. See [`Self::for_kind`].
    pub kind_suffix: Option<&'static str>,
    fold: fn(&str, FoldContext<'_>, Lookup<'_>) -> Result<Folded, Unidentified>,
}

impl SourceInfo {
    /// Kubernetes Events, which are folded in a way of their own.
    pub(crate) const EVENTS: Self = Self {
        kind: EventState::KIND,
        stored_kind: EventState::KIND,
        family: Family::Shared,
        api: Api::BuiltIn("v1"),
        groups: &[""],
        plural: "events",
        namespaced: true,
        narrowing: Narrowing::None,
        optional: false,
        kind_suffix: None,
        fold: events::fold,
    };

    pub(crate) const fn of<S: Source>(family: Family) -> Self {
        Self {
            kind: S::KIND,
            stored_kind: S::State::KIND,
            family,
            api: S::API,
            groups: match S::API {
                Api::BuiltIn(_) => &[""],
                Api::Custom { groups, .. } => groups,
            },
            plural: S::PLURAL,
            namespaced: S::NAMESPACED,
            narrowing: S::NARROWING,
            optional: S::OPTIONAL,
            kind_suffix: S::KIND_SUFFIX,
            fold: fold::<S>,
        }
    }

    /// Folds one version of an object, given as JSON, into the observation that `earlier` returns for its UID.
    /// An object that cannot be parsed keeps its earlier state and is marked unreadable.
    pub fn fold(&self, json: &str, context: FoldContext<'_>, earlier: Lookup<'_>) -> Result<Folded, Unidentified> {
        let mut folded = (self.fold)(json, context, earlier)?;
        self.source_kind().clone_into(&mut folded.observation.source_kind);
        Ok(folded)
    }

    /// The `source_kind` of its feeds and observations. It is empty if the state is named after the kind.
    fn source_kind(&self) -> &'static str {
        if self.kind == self.stored_kind { "" } else { self.kind }
    }

    /// Whether it reads objects of this kind, if they are in its group. Letter case is ignored.
    pub fn reads(&self, kind: &str) -> bool {
        self.kind.eq_ignore_ascii_case(kind) || self.kind_suffix.is_some_and(|suffix| kind.ends_with(suffix))
    }

    /// The source of one of the kinds that a source with a [suffix](Self::kind_suffix) stands for.
    pub fn for_kind(&self, kind: &'static str, plural: &'static str) -> Self {
        Self { kind, plural, ..*self }
    }

    /// A feed of this source that has not been listed yet. An empty `namespace` means all namespaces.
    pub fn feed(&self, group: &str, namespace: &str) -> Feed {
        let [kind, source_kind, group, namespace] =
            [self.stored_kind, self.source_kind(), group, namespace].map(str::to_owned);
        Feed { kind, source_kind, group, namespace, ..Feed::default() }
    }

    /// The URL path at which to list and watch. A built-in kind ignores `group` and `version`.
    pub fn path(&self, group: &str, version: &str, namespace: &str) -> String {
        let root = match self.api {
            Api::BuiltIn("v1") => "/api/v1".to_owned(),
            Api::BuiltIn(api_version) => format!("/apis/{api_version}"),
            Api::Custom { .. } => format!("/apis/{group}/{version}"),
        };
        match namespace {
            "" => format!("{root}/{}", self.plural),
            _ => format!("{root}/namespaces/{namespace}/{}", self.plural),
        }
    }

    /// The API group that Kubernetes uses for one of [`Self::groups`]. It differs only for a built-in kind.
    pub(crate) fn api_group(&self, group: &'static str) -> &'static str {
        match self.api {
            Api::BuiltIn(api_version) => group_of(api_version),
            Api::Custom { .. } => group,
        }
    }

    pub(crate) fn owns(&self, object: &Observation) -> bool {
        self.groups.iter().any(|group| object.owner_in(self.api_group(group), self.kind).is_some())
    }
}
