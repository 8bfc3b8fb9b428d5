//! Where a build's series comes from.

use super::*;

#[test]
fn a_series_is_inferred_only_from_what_repeated_builds_share() {
    let generated = || job("ci").set("metadata/generateName", "lint-");
    let of_app = || job("ci").label("app.kubernetes.io/name", "shop");
    for (job, series) in [
        (generated(), "lint"),
        (generated().label(SERIES_LABEL, "given"), "given"),
        (generated().label("prow.k8s.io/job", "pull-test"), "pull-test"),
        (generated().label("tekton.dev/pipeline", "ci"), "lint"),
        (of_app(), ""),
        (of_app().label("app.kubernetes.io/component", "migrate"), "shop-migrate"),
    ] {
        assert_eq!(build(world().see(&job)).series, series);
    }
}

#[test]
fn a_record_that_was_made_with_no_series_gets_no_inferred_one() {
    assert_eq!(build(world().see(&job("ci")).see(&started().set("metadata/generateName", "lint-"))).series, "");
}
