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
          - {python: "3.14", nats: current} # the image's Python
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Run every test on the oldest NATS that is supported
        if: matrix.nats == 'oldest'
        run: |
          make .venv/dev
          server=$(.venv/bin/python -m kubecourier.sandbox.binaries old-nats-server)
          echo "KUBECOURIER_NATS_SERVER=$server" >> "$GITHUB_ENV"
      - run: .ci/run
