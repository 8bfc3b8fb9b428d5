//! Random crashes and pauses of real processes, under churn, with a client that watches throughout.
//!
//! `MUSTER_CHAOS_SECONDS` and `MUSTER_CHAOS_SEED` make another run of it.

use std::{collections::BTreeMap, time::Duration};

use kube::{
    Client,
    api::{ListParams, Patch, PatchParams},
};
use muster_api::v1::{build::Phase, build_tracker_client::BuildTrackerClient, *};
use muster_sandbox::{
    Replica, Service,
    manifests::{api_of, create, job, workload},
};
use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tonic::transport::{Channel, Endpoint};

use crate::harness::{Lab, assert_times_are_the_jobs, until, until_ok};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn any_pause(random: &mut StdRng, most_millis: u64) -> tokio::time::Sleep {
    sleep(Duration::from_millis(random.random_range(0..most_millis)))
}

/// One fault at a time. A pause may be shorter or longer than a lease.
async fn harm(lab: &mut Lab, seconds: &mut [Replica], mut random: StdRng, end: Instant) -> usize {
    let mut faults = 0;
    while Instant::now() < end {
        faults += 1;
        match random.random_range(0..20) {
            0 => lab.backend.postgres.start().await.unwrap(),
            1 => {
                let [_, api_server, _] = lab.cluster.programs();
                api_server.start().unwrap();
                let client = lab.cluster.client.clone();
                until_ok(
                    async || api_of(&client, &job("", &[])).list(&ListParams::default().limit(1)).await.map(drop),
                    |()| true,
                )
                .await;
            }
            _ => {
                let program = match seconds.get_mut(random.random_range(0..9)) {
                    Some(second) => &mut second.program,
                    None => &mut lab.replica(*Service::ALL.choose(&mut random).unwrap()).program,
                };
                let is_killed = random.random();
                program.signal(if is_killed { Signal::SIGKILL } else { Signal::SIGSTOP });
                any_pause(&mut random, 4000).await;
                if is_killed { program.start().unwrap() } else { program.signal(Signal::SIGCONT) }
            }
        }
        any_pause(&mut random, 1500).await;
    }
    faults
}

fn definition(input: usize) -> Option<BuildDefinition> {
    let job_template = muster_testkit::to_struct(&job("app", &[("run-for", "2s")]));
    let inputs = [("REF".to_owned(), input.to_string())].into();
    Some(BuildDefinition {
        namespace: "default".into(),
        name: "app".into(),
        job_template,
        inputs,
        ..Default::default()
    })
}

fn redefinition(input: usize) -> UpdateBuildDefinitionRequest {
    UpdateBuildDefinitionRequest { build_definition: definition(input), ..Default::default() }
}

/// Runs Jobs, scales a pool and changes a definition. Returns how each Job that was surely created must end.
async fn churn(
    client: Client,
    tracker: BuildTrackerClient<Channel>,
    mut random: StdRng,
    end: Instant,
) -> BTreeMap<String, Phase> {
    let (mut fates, pool) = (BTreeMap::new(), workload("Deployment", "queue", 1, &[]));
    for turn in (1..).take_while(|_| Instant::now() < end) {
        let (code, fate) = *[("0", Phase::Succeeded), ("1", Phase::Failed)].choose(&mut random).unwrap();
        let mut manifest =
            job(&format!("job-{turn}"), &[("run-for", ["0s", "3s"].choose(&mut random).unwrap()), ("exit-code", code)]);
        manifest["spec"]["ttlSecondsAfterFinished"] = json!(random.random::<bool>().then_some(0));
        fates.extend(create(&client, &manifest).await.ok().map(|_| (format!("job-{turn}"), fate)));
        if turn % 4 == 0 {
            let scale = Patch::Merge(json!({"spec": {"replicas": random.random_range(0..5)}}));
            api_of(&client, &pool).patch("queue", &PatchParams::default(), &scale).await.ok();
            timeout(Duration::from_secs(1), tracker.clone().update_build_definition(redefinition(turn))).await.ok();
        }
        any_pause(&mut random, 2000).await;
    }
    fates
}

fn ending(build: &Build) -> Option<(Phase, &str, Option<muster_api::Time>)> {
    let is_final = !matches!(build.phase(), Phase::Pending | Phase::Running | Phase::Suspended | Phase::Lost);
    is_final.then_some((build.phase(), &build.reason, build.end_time))
}

/// Watches through either replica, resuming after every break, and sees that no ending ever changes.
async fn follow(urls: [String; 2], seen: watch::Sender<BTreeMap<String, Build>>) {
    let mut resume_token = String::new();
    for url in urls.iter().cycle() {
        let mut tracker = BuildTrackerClient::new(Endpoint::from_shared(url.clone()).unwrap().connect_lazy());
        if let Ok(stream) =
            tracker.watch_builds(WatchBuildsRequest { resume_token: resume_token.clone(), ..Default::default() }).await
        {
            let mut stream = stream.into_inner();
            while let Ok(Some(response)) = stream.message().await {
                seen.send_modify(|seen| {
                    for build in response.builds {
                        let before = seen.insert(build.uid.clone(), build.clone());
                        assert!(
                            before.as_ref().and_then(ending).is_none_or(|before| Some(before) == ending(&build)),
                            "{before:?} became {build:?}"
                        );
                    }
                });
                if !response.resume_token.is_empty() {
                    resume_token = response.resume_token;
                }
            }
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn all_builds(lab: &Lab) -> Result<BTreeMap<String, Build>, tonic::Status> {
    let (mut all, mut request) = (BTreeMap::new(), ListBuildsRequest { page_size: 1000, ..Default::default() });
    loop {
        let page = lab.tracker().list_builds(request.clone()).await?.into_inner();
        all.extend(page.builds.into_iter().map(|build| (build.uid.clone(), build)));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(all);
        }
    }
}

#[tokio::test]
async fn after_random_crashes_and_pauses_every_record_is_true_and_a_watching_client_has_missed_nothing() {
    let (seed, mut lab) = (setting("MUSTER_CHAOS_SEED", 8), Lab::prepare().await);
    let mut seconds: Vec<_> = Service::ALL[1..].iter().map(|service| lab.another(*service)).collect();
    Service::ALL.into_iter().for_each(|service| lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default"));
    lab.start_all().await;
    for Replica { program, .. } in &mut seconds {
        program.command.env("MUSTER_MANAGE_NAMESPACES", "default");
        program.start().unwrap();
    }
    lab.create(&workload("Deployment", "queue", 1, &[])).await;
    let request = CreateBuildDefinitionRequest { build_definition: definition(0), ..Default::default() };
    lab.tracker().create_build_definition(request).await.unwrap();
    let ((sender, seen), urls) =
        (watch::channel(BTreeMap::new()), [lab.url(Service::BuildTracker), seconds[1].grpc.url()]);
    let client = tokio::spawn(follow(urls, sender));

    let (end, random) =
        (Instant::now() + Duration::from_secs(setting("MUSTER_CHAOS_SECONDS", 120)), StdRng::seed_from_u64);
    let churn = churn(lab.cluster.client.clone(), lab.tracker(), random(seed), end);
    let (fates, faults) = tokio::join!(churn, harm(&mut lab, &mut seconds, random(!seed), end));

    until_ok(async || lab.tracker().update_build_definition(redefinition(usize::MAX)).await, |_| true).await;
    let is_settled =
        |build: &Build| (ending(build).is_some() || build.phase() == Phase::Lost) && !build.details_pending;
    let get = GetBuildDefinitionRequest { namespace: "default".into(), name: "app".into(), ..Default::default() };
    lab.catch_up().await;
    until_ok(
        async || lab.tracker().get_build_definition(get.clone()).await,
        |it| it.get_ref().phase() != build_definition::Phase::Building,
    )
    .await;
    let open = async || {
        all_builds(&lab).await.map(|all| all.into_values().filter(|build| !is_settled(build)).collect::<Vec<_>>())
    };
    until_ok(open, Vec::is_empty).await;
    assert_eq!(lab.verdict(&["audit"]).await.1["drift"], json!([]));

    // The records agree with the client's, and with themselves a confirmation later.
    let latest = "SELECT max(revision) FROM store.entries WHERE create_time IS NOT NULL AND kind <> 'gap'";
    let revision = async || sqlx::query_scalar::<_, i64>(latest).fetch_one(&mut lab.backend.sql().await).await.unwrap();
    let look = async || {
        (revision().await, lab.catch_up().await, revision().await, all_builds(&lab).await.unwrap() == *seen.borrow())
    };
    until(look, |(before, (), after, is_same)| (before == after && *is_same) || client.is_finished()).await;
    assert!(!client.is_finished(), "the watching client saw an ending change");

    let builds = all_builds(&lab).await.unwrap();
    let jobs = api_of(&lab.cluster.client, &job("", &[])).list(&ListParams::default()).await.unwrap().items;
    let gaps =
        lab.tracker().summarize_builds(SummarizeBuildsRequest::default()).await.unwrap().into_inner().coverage_gaps;
    let mut unseen = 0;
    for (name, fate) in &fates {
        let own: Vec<_> = builds.values().filter(|build| build.name == *name).collect();
        let job = jobs.iter().find(|job| job.metadata.name.as_ref() == Some(name));
        match (&own[..], job) {
            ([build], Some(job)) if build.phase() == *fate && *fate == Phase::Succeeded => {
                assert_times_are_the_jobs(build, &json!(job))
            }
            ([build], _) if build.phase() == *fate => {}
            // Only a Job that went while the API server had forgotten its history may be LOST, or have no record.
            ([] | [_], None)
                if own.iter().all(|it| it.phase() == Phase::Lost) && gaps.iter().any(|gap| gap.kind == "Job") =>
            {
                unseen += 1
            }
            _ => panic!("seed {seed}: {name} should be {fate:?}, and is {own:#?}"),
        }
    }
    let managed: Vec<_> = builds.values().filter(|build| build.managed).collect();
    assert!(managed.iter().all(|build| build.attempts.len() <= 1), "a Job ran twice: {managed:#?}");
    assert!(managed.iter().any(|build| build.current && build.phase() == Phase::Succeeded), "{managed:#?}");
    assert!(unseen * 4 < fates.len(), "{unseen} of {} Jobs went unseen", fates.len());
    println!(
        "seed {seed}: {faults} faults, {} Jobs of which {unseen} went in a gap, {} managed builds",
        fates.len(),
        managed.len()
    );
    client.abort();
}
