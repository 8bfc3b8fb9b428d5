//! The calls that write, and what they refuse.

use muster_api::error::Fault;

use super::*;
use crate::harness::assert_refused;

#[tokio::test]
async fn definitions_are_created_once_updated_by_etag_listed_and_deleted() {
    let mut lab = managing().await;
    lab.start_all().await;
    let paused =
        BuildDefinition { paused: true, labels: [("team".into(), "infra".into())].into(), ..definition("app") };
    let create = async |request_id: &str, validate_only| {
        let request = CreateBuildDefinitionRequest {
            build_definition: Some(paused.clone()),
            request_id: request_id.into(),
            validate_only,
        };
        lab.tracker().create_build_definition(request).await.map(Response::into_inner)
    };
    let list = async || {
        let request = ListBuildDefinitionsRequest {
            filter: "paused = true AND labels.team = infra".into(),
            ..Default::default()
        };
        lab.tracker().list_build_definitions(request).await.unwrap().into_inner().build_definitions
    };
    create("trial", true).await.unwrap();
    assert_eq!(list().await, []);
    let (first, again) = tokio::try_join!(create("one", false), create("one", false)).unwrap();
    assert_eq!((&first.uid, &first.job_template), (&again.uid, &paused.job_template));
    assert_refused(create("two", false).await, Fault::AlreadyExists, "default/app");

    let settled = lab.definition("app", "Paused").await;
    assert_eq!(list().await, std::slice::from_ref(&settled));
    let with_etag = |etag: &str| BuildDefinition { etag: etag.into(), ..Default::default() };
    assert_refused(lab.redefine("app", "paused", with_etag("0-0")).await, Fault::StaleEtag, "get it again");
    assert!(!lab.redefine("app", "paused", with_etag(&settled.etag)).await.unwrap().paused);

    let build = lab.current("app", "RUNNING").await;
    let job = lab.get(&job_of(&build)).await.unwrap();
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["env"], json!([{"name": "REF", "value": "a"}]));
    assert_eq!(
        (build.managed, build.labels["team"].as_str(), &job["metadata"]["labels"]["team"]),
        (true, "infra", &json!("infra"))
    );

    let request =
        DeleteBuildDefinitionRequest { namespace: "default".into(), name: "app".into(), ..Default::default() };
    let delete = async |request| lab.tracker().delete_build_definition(request).await;
    assert_refused(
        delete(DeleteBuildDefinitionRequest { etag: settled.etag, ..request.clone() }).await,
        Fault::StaleEtag,
        "etag",
    );
    delete(request.clone()).await.unwrap();
    assert_refused(delete(request.clone()).await, Fault::NotFound, "no build definition named default/app");
    delete(DeleteBuildDefinitionRequest { allow_missing: true, ..request }).await.unwrap();
    lab.no_jobs().await;
    let cancelled = lab.build_where("reason = DefinitionDeleted AND current = false").await;
    assert_eq!(lab.explain(&cancelled).await.transitions.pop().unwrap().caller, "anonymous from 127.0.0.1");
}

#[tokio::test]
async fn bad_templates_and_writes_outside_the_mandate_are_refused_and_change_nothing() {
    let mut lab = managing().await;
    lab.start_all().await;
    let spoiled = |pointer: &str, value: Value| {
        let mut job = manifests::job("app", FOREVER);
        *job.pointer_mut(pointer).unwrap() = value;
        BuildDefinition { job_template: to_struct(&job), ..definition("app") }
    };
    let restarts_always = spoiled("/spec/template/spec/restartPolicy", json!("Always"));
    for (definition, fault, words) in [
        (
            BuildDefinition { namespace: "kube-system".into(), ..definition("app") },
            Fault::NotManaged,
            "MUSTER_MANAGE_NAMESPACES",
        ),
        (
            BuildDefinition { cluster: "other".into(), ..definition("app") },
            Fault::NotManaged,
            "writes only to \"default\"",
        ),
        (restarts_always.clone(), Fault::InvalidTemplate, "spec.template.spec.restartPolicy: "),
        (
            spoiled("/spec/template/spec/containers/0/resources", json!({"limit": {}})),
            Fault::InvalidTemplate,
            "unknown field",
        ),
        (spoiled("/spec/backoffLimit", json!("three")), Fault::InvalidTemplate, "cannot unmarshal string"),
        (spoiled("/spec/template", json!(7)), Fault::InvalidTemplate, "cannot unmarshal number"),
    ] {
        assert_refused(lab.define(definition).await, fault, words);
    }

    lab.define(BuildDefinition { paused: true, ..definition("app") }).await.unwrap();
    let before = lab.definition("app", "Paused").await;
    assert_refused(lab.redefine("app", "job_template", restarts_always).await, Fault::InvalidTemplate, "restartPolicy");
    assert_eq!(lab.definition("app", "Paused").await, before);
    lab.no_jobs().await;

    lab.running_job("theirs").await;
    let cancel = CancelBuildRequest { uid: lab.build("theirs", "RUNNING").await.uid, ..Default::default() };
    assert_refused(lab.tracker().cancel_build(cancel.clone()).await, Fault::NotManaged, "only tracks this build");

    lab.cluster.stop();
    assert_refused(lab.define(definition("other")).await, Fault::KubernetesUnavailable, "cannot reach the API server");
    lab.redefine("app", "paused", BuildDefinition::default()).await.unwrap();
    let managed = lab.build_where("managed = true").await;

    lab.set(Service::BuildTracker, "MUSTER_MANAGE_NAMESPACES", "");
    lab.crash(Service::BuildTracker).await;
    // Managing the namespace would not help with a tracked build, so only a managed one gets that advice.
    assert_refused(lab.tracker().cancel_build(cancel).await, Fault::NotManaged, "only tracks this build");
    let cancel = CancelBuildRequest { uid: managed.uid, ..Default::default() };
    assert_refused(lab.tracker().cancel_build(cancel).await, Fault::NotManaged, "MUSTER_MANAGE_NAMESPACES");
    assert_refused(
        lab.redefine("app", "paused", BuildDefinition::default()).await,
        Fault::NotManaged,
        "MUSTER_MANAGE_NAMESPACES",
    );
}

#[tokio::test]
async fn definition_with_no_open_build_can_be_deleted_after_its_namespace_is_no_longer_managed() {
    let mut lab = managing().await;
    lab.start_all().await;
    let job_template = to_struct(&manifests::job("app", &[]));
    let build_definition = Some(BuildDefinition { job_template, ..definition("app") });
    let request = CreateBuildDefinitionRequest { build_definition, ..Default::default() };
    let uid = lab.tracker().create_build_definition(request).await.unwrap().into_inner().uid;
    lab.build_where("phase = SUCCEEDED").await;

    lab.set(Service::BuildTracker, "MUSTER_MANAGE_NAMESPACES", "");
    lab.replica(Service::BuildTracker).program.start().unwrap();
    let request = DeleteBuildDefinitionRequest { uid, ..Default::default() };
    let delete = async || lab.tracker().delete_build_definition(request.clone()).await;
    until_ok(delete, |deleted| deleted.get_ref().phase() == build_definition::Phase::Deleted).await;
    assert_refused(delete().await, Fault::NotFound, "no build definition");
}
