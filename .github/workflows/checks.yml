name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    name: Python ${{ matrix.python }}, NATS ${{ matrix.nats }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", nats: oldest}
          - {python: "3.13", nats: current}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Build the NATS that the chart runs
        if: matrix.nats == 'current'
        run: |
          tag=$(yq .nats.image.tag deploy/values.yaml)
          GOBIN="$RUNNER_TEMP" go install "github.com/nats-io/nats-server/v2@v${tag%-alpine}"
          echo "KUBECOURIER_NATS_SERVER=$RUNNER_TEMP/nats-server" >> "$GITHUB_ENV"
      - run: .ci/run
