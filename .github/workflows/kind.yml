name: Kind

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  kind:
    name: The image and the chart on a cluster
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: Azure/setup-helm@9bc31f4ebc9c6b171d7bfbaa5d006ae7abdb4310 # v5.0.1
        with:
          version: v3.19.0
      - uses: helm/kind-action@ef37e7f390d99f746eb8b610417061a60e82a6cc # v1.14.0
        with:
          cluster_name: kubecourier
      - run: .github/kind/run
      - name: Show what went wrong
        if: failure()
        run: |
          kubectl -n courier describe pods,watchtriggers
          kubectl -n courier logs --prefix --tail=100 -l app.kubernetes.io/name=kubecourier
