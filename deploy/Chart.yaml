apiVersion: v2
name: kubecourier
description: Turns Kubernetes changes into function calls, and loses none of them.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [fission, events, nats, jetstream]
annotations:
  artifacthub.io/license: Apache-2.0
