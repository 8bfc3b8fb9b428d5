apiVersion: v2
name: muster
description: Keeps true records of the builds, workers and machines of a Kubernetes cluster
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
keywords: [builds, workers, machines, grpc]
