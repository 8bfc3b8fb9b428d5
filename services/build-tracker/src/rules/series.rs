//! A build's series: the name that it shares with the builds that repeat it.

use muster_api::{store::Observation, v1::Build};

/// The labels in which engines name what they run, the most general first.
const ENGINE_LABELS: [&str; 7] = [
    "tekton.dev/pipeline",
    "tekton.dev/task",
    "workflows.argoproj.io/cron-workflow",
    "workflows.argoproj.io/workflow-template",
    "workflows.argoproj.io/cluster-workflow-template",
    "openshift.io/build-config.name",
    "prow.k8s.io/job",
];

/// Sets the series that a source names. Otherwise the build keeps its own, or gets an inferred one if it is new.
pub(super) fn set(mut build: Build, source: &Observation, series_label: &str) -> Build {
    if build.source.is_none() && build.series.is_empty() {
        build.series = infer(source).unwrap_or_default();
    }
    set_if_named(build, source, series_label)
}

/// Sets the series that a source names by the series label, or by its CronJob.
pub(super) fn set_if_named(build: Build, source: &Observation, series_label: &str) -> Build {
    let cron_job = source.owner_in("batch", "CronJob").map(|owner| &owner.name);
    let series = source.labels.get(series_label).or(cron_job).cloned();
    Build { series: series.unwrap_or(build.series), ..build }
}

/// Sets the series of a run. Tekton labels a run only once it has found the pipeline, so that label may come late.
pub(super) fn set_of_run(build: Build, run: &Observation, series_label: &str) -> Build {
    let series = of_engine(run).unwrap_or(build.series);
    set(Build { series, ..build }, run, series_label)
}

fn of_engine(source: &Observation) -> Option<String> {
    // For a pipeline that is written into its run, Tekton's label has the name of that one run.
    let mut names = ENGINE_LABELS.iter().filter_map(|key| source.labels.get(*key));
    names.find(|name| **name != source.name).cloned()
}

fn infer(source: &Observation) -> Option<String> {
    let stem = Some(source.generate_name.trim_end_matches(['-', '.'])).filter(|stem| !stem.is_empty());
    // An application's name alone would join unrelated Jobs, so that one's success would hide another's failure.
    let [application, component] =
        ["name", "component"].map(|key| source.labels.get(&format!("app.kubernetes.io/{key}")));
    let of_component = application.zip(component).map(|(application, component)| format!("{application}-{component}"));
    of_engine(source).or(stem.map(str::to_owned)).or(of_component)
}
