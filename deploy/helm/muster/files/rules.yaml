# What Muster's own services may do.
watch:
  - {apiGroups: [""], resources: [events, pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
# watch.skip leaves these out. A namespace-scoped install gets those of a CRD only if the cluster serves one of the
# apiVersions, because a namespace's administrator cannot grant a right on a kind that does not exist.
watchOptional:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
  - {apiGroups: [actions.github.com], resources: [ephemeralrunners], verbs: [list, watch], apiVersions: [actions.github.com/v1alpha1]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch], apiVersions: [argoproj.io/v1alpha1/Rollout]}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [list, watch], apiVersions: [argoproj.io/v1alpha1/Workflow]}
  - {apiGroups: [build.openshift.io], resources: [builds], verbs: [list, watch], apiVersions: [build.openshift.io/v1]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch], apiVersions: [jobset.x-k8s.io/v1alpha2]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch], apiVersions: [kueue.x-k8s.io/v1beta1, kueue.x-k8s.io/v1beta2]}
  - {apiGroups: [tekton.dev], resources: [pipelineruns], verbs: [list, watch], apiVersions: [tekton.dev/v1, tekton.dev/v1beta1]}
  - {apiGroups: [tekton.dev], resources: [taskruns], verbs: [list, watch], apiVersions: [tekton.dev/v1, tekton.dev/v1beta1]}
captureLogs:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
watchMachines:
  - {apiGroups: [cluster.x-k8s.io, machine.openshift.io], resources: [machinehealthchecks, machines, machinesets], verbs: [list, watch]}
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [list, watch]}
watchOptionalMachines:
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [list, watch], name: infrastructuremachines}
watchOptionalNodes:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, watch]}
watchNodes:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}

# In each namespace that a service manages.
managed:
  kube-watcher:
    - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  build-tracker:
    - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, patch]}
  worker-registry:
    - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [delete, patch]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  machine-health:
    - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [patch]}
# For the build-tracker, in each namespace whose tracked builds it may run again.
retry:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, get, patch]}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [create, delete, get, patch], apiVersions: [argoproj.io/v1alpha1/Workflow]}
  - {apiGroups: [tekton.dev], resources: [pipelineruns], verbs: [create, delete, get, patch], apiVersions: [tekton.dev/v1, tekton.dev/v1beta1]}
# In Muster's own namespace, for each service that manages anything. The chart narrows the first rule to one Lease.
effectsLease:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
drain:
  - {apiGroups: [""], resources: [nodes], verbs: [delete, get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}

# What Muster's callers may do.
viewer:
  - apiGroups: [muster.dev]
    resources: [builddefinitions, builds, findings, fleetstatuses, hosts, machinehealthpolicies, machines, machinesets, notifications, rollouts, schedules, workerpools, workers]
    verbs: [get, list, watch]
operator:
  - {apiGroups: [muster.dev], resources: [builddefinitions, machinehealthpolicies, machinesets], verbs: [create, delete, update]}
  - {apiGroups: [muster.dev], resources: [builds], verbs: [cancel, retry]}
  - {apiGroups: [muster.dev], resources: [machines], verbs: [delete]}
  - {apiGroups: [muster.dev], resources: [workerpools], verbs: [update]}
  - {apiGroups: [muster.dev], resources: [workers], verbs: [create, stop]}
worker:
  - {apiGroups: [muster.dev], resources: [workers], verbs: [heartbeat, register]}
