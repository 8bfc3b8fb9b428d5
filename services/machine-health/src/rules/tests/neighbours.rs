//! Stuck Machines whose cause is on another object.

use super::*;

#[test]
fn a_machine_gives_the_fault_of_its_own_infrastructure_machine() {
    let stuck = machine_of(APIS[1], "a", "Provisioning").condition(
        "InfrastructureReady=False",
        "13:00:01",
        "Failed",
        "0 of 3 completed",
    );
    let failing = |name, message| {
        custom("infrastructure.cluster.x-k8s.io/v1beta2", "ExampleMachine", name).condition(
            "InstanceReady=False",
            "13:00:01",
            "Failed",
            message,
        )
    };
    let mut site = site();
    site.see(&stuck).see(&failing("b", "it is another's").owned_by(&machine_of(APIS[1], "b", "")));
    assert_eq!(site.only::<Machines>().message, "It is not provisioned yet: 0 of 3 completed.");
    site.see(&failing("a", "there is no such image").owned_by(&stuck));
    assert_eq!(site.only::<Machines>().message, "It is not provisioned yet: there is no such image.");
    site.see(&stuck.clone().set("status/phase", "Provisioned")).see(&failing("a", "it has stopped").owned_by(&stuck));
    let message = "It is provisioned, but no Node has joined. Its provider reports a fault: it has stopped.";
    assert_eq!(site.only::<Machines>().message, message);
}

#[test]
fn a_machine_with_no_node_names_a_certificate_request_that_waits_and_is_not_anothers() {
    let fixture: &str = include_str!("../../../../../crates/core/observe/fixtures/certificatesigningrequests.yaml");
    let of_worker_2 = fixture.split("request: ").nth(1).unwrap().lines().next().unwrap();
    let request = |text: &str| {
        let spec = json!({"signerName": "kubernetes.io/kube-apiserver-client-kubelet", "request": text});
        custom("certificates.k8s.io/v1", "CertificateSigningRequest", "csr-1")
            .set("metadata/namespace", "")
            .set("spec", spec)
    };
    for (name, request, words) in [
        ("worker-2", request(of_worker_2), " Its kubelet's certificate request csr-1 has not been approved."),
        ("worker-2", request(of_worker_2).condition("Approved=True", "13:00:01", "", ""), ""),
        ("worker-3", request(of_worker_2), ""),
        (
            "worker-3",
            request(""),
            " The certificate request csr-1 of some kubelet has not been approved, and may be its own.",
        ),
    ] {
        let machine = site().see(&openshift(name, "Provisioned")).see(&request).only::<Machines>();
        assert_eq!(machine.message, format!("It is provisioned, but no Node has joined.{words}"));
    }
}
