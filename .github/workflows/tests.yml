name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the sandbox
        # Ubuntu 24.04 blocks the user namespaces that bubblewrap needs, unless this setting is off.
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: make lint lint-platforms
      - name: Test
        # A skipped test fails when CI is set. This job has no public data or local model, so those tests must skip.
        run: env --unset=CI make test

  newest-python:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
          check-latest: true
      - run: env --unset=CI make test-python OTHER_PYTHON="$(command -v python)"

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        run: |
          python -m pip install uv
          uv pip install --system --constraints requirements.lock --group fast-tests .
      - name: Use the commands as a new user would
        working-directory: ${{ runner.temp }}
        run: |
          mkdir project
          cd project
          trialkit init
          trialkit doctor
          trialkit add triage --field "message=Refund me" --field team=billing
          trialkit run --workers 2
          git init --initial-branch main
          git add --all
          git -c user.name=CI -c user.email=ci@example.com commit --message "Add evals"
          trialkit run --base main
          trialkit show
          trialkit cache
      - name: Test the packages that need no Unix tools
        env:
          CI: ""
        run: python -m pytest -m "not slow" tests/stats tests/values tests/scorers tests/analysis
