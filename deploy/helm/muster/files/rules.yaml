# What Muster's own services may do.
watch:
  - {apiGroups: [""], resources: [events, pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
captureLogs:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
watchMachines:
  - {apiGroups: [cluster.x-k8s.io, machine.openshift.io], resources: [machinehealthchecks, machines, machinesets], verbs: [list, watch]}
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [list, watch]}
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
    resources: [builddefinitions, builds, fleetstatuses, hosts, machinehealthpolicies, machines, machinesets, workerpools, workers]
    verbs: [get, list, watch]
operator:
  - {apiGroups: [muster.dev], resources: [builddefinitions, machinehealthpolicies, machinesets], verbs: [create, delete, update]}
  - {apiGroups: [muster.dev], resources: [builds], verbs: [cancel, retry]}
  - {apiGroups: [muster.dev], resources: [machines], verbs: [delete]}
  - {apiGroups: [muster.dev], resources: [workerpools], verbs: [update]}
  - {apiGroups: [muster.dev], resources: [workers], verbs: [create, stop]}
worker:
  - {apiGroups: [muster.dev], resources: [workers], verbs: [heartbeat, register]}
