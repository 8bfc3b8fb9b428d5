use super::*;

/// The reason, the class, and words that Kubernetes or a runtime uses.
const CASES: &str = r#"
NonZeroExit | WORKLOAD | 2 of 118 tests failed
NonZeroExit | WORKLOAD | --- FAIL: TestRun: got exec format error
NonZeroExit | CONFIGURATION | exec /app: exec format error
NonZeroExit | CONFIGURATION | standard_init_linux.go:228: exec user process caused: no such file or directory
StartError | CONFIGURATION | unable to start container process: exec: "mkae": executable file not found in $PATH
StartError | CONFIGURATION | exec: "/opt/cgroup-tool": stat /opt/cgroup-tool: no such file or directory
StartError | INFRASTRUCTURE | unable to create new parent process: namespace path: lstat /proc/0/ns/ipc: no such file
StartError | INFRASTRUCTURE | create mountpoint for /data: mkdir /var/lib/x: no space left on device
RunContainerError | INFRASTRUCTURE | context deadline exceeded
StartError | UNKNOWN | something that no runtime has said before
ImagePullBackOff | INFRASTRUCTURE | unexpected status code: 429 Too Many Requests
ImagePullBackOff | INFRASTRUCTURE | unexpected status from HEAD request: 503 Service Unavailable
ImagePullBackOff | INFRASTRUCTURE | failed to extract layer: no space left on device
ImagePullBackOff | CONFIGURATION | failed to resolve reference "registry.example/app:v429": not found
ImagePullBackOff | CONFIGURATION | dial tcp: lookup regsitry.example: no such host
FailedMount | CONFIGURATION | MountVolume.SetUp failed for volume "key" : secret "cloud-key" not found
FailedMount | CONFIGURATION | configmap references non-existent config key: app.yaml
FailedMount | INFRASTRUCTURE | driver name ebs.csi.aws.com not found in the list of registered CSI drivers
FailedMount | UNKNOWN | Unable to attach or mount volumes: unmounted volumes=[data]: timed out waiting for the condition
FailedMount | UNKNOWN | MountVolume.SetUp failed for volume "key" : object "ci"/"cloud-key" not registered
FailedAttachVolume | INFRASTRUCTURE | Multi-Attach error for volume "data"
ProvisioningFailed | CONFIGURATION | storageclass.storage.k8s.io "fast" not found
ProvisioningFailed | INFRASTRUCTURE | failed to provision volume with StorageClass "gp3": rpc error: code = Internal
FailedCreatePodSandBox | INFRASTRUCTURE | add cmd: failed to assign an IP address to container
FailedCreatePodSandBox | CONFIGURATION | failed to get sandbox runtime: no runtime for "kata" is configured
FailedCreate | INFRASTRUCTURE | failed calling webhook "a.example": no endpoints available for service "a"
FailedCreate | CONFIGURATION | admission webhook "a.example" denied the request
Unschedulable | INFRASTRUCTURE | 0/3 nodes are available: 3 Insufficient cpu.
Unschedulable | INFRASTRUCTURE | 0/1 nodes are available: 1 node(s) were unschedulable.
Unschedulable | CONFIGURATION | 0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.
Evicted | WORKLOAD | Usage of EmptyDir volume "data" exceeds the limit "500Mi".
Evicted | INFRASTRUCTURE | The node was low on resource: ephemeral-storage.
"#;

#[test]
fn a_failure_is_classed_by_what_happened_and_not_by_its_reason() {
    for case in CASES.trim().lines() {
        let [id, class, text] = case.splitn(3, " | ").collect::<Vec<_>>().try_into().unwrap();
        assert_eq!(CauseRule::find(id, &Symptoms::of(text)).unwrap().class.as_str_name(), class, "{case}");
    }
}

#[test]
fn an_id_and_a_class_name_one_row_and_every_id_has_a_row_that_always_fits() {
    for cause in CAUSES {
        for id in cause.ids {
            assert_eq!(CauseRule::stored(id, cause.class).unwrap().meaning, cause.meaning, "{id}");
            assert!(CauseRule::find(id, &Symptoms::default()).is_some(), "{id}");
        }
    }
}

/// `MUSTER_WRITE_DOCS=1` rewrites the manual's table.
#[test]
fn the_manual_has_the_table() {
    const HEADING: &str = "| reason | class | retry | what happened | advice |\n|---|---|---|---|---|\n";
    let row = |CauseRule { ids, class, retryable, meaning, advice, .. }: &CauseRule| {
        let retry = if *retryable { "yes" } else { "no" };
        format!("| `{}` | {} | {retry} | {meaning} | {advice} |\n", ids.join("`, `"), class.as_str_name())
    };
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/causes.md");
    let page = std::fs::read_to_string(path).unwrap();
    let expected =
        format!("{}{HEADING}{}", page.split(HEADING).next().unwrap(), CAUSES.iter().map(row).collect::<String>());
    if std::env::var_os("MUSTER_WRITE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == expected, "run this test with MUSTER_WRITE_DOCS=1");
}
