# Fails a pull request that makes a model worse, slower or larger.
# Copy it into your project and set BASELINE. Each side is installed with `pip install .`,
# which must bring automl-suite and your plugins.
name: Model gate

on:
  pull_request:

permissions:
  contents: read

env:
  BASELINE: .ci/baseline.json

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          path: branch
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install both sides
        run: |
          for side in base branch; do
            python -m venv "venv-$side"
            "venv-$side/bin/pip" install "./$side"
          done
      - name: Check
        run: |
          if cmp --silent "base/$BASELINE" "branch/$BASELINE"; then
            timings=(--against venv-base/bin/python)
          else
            # A new or updated baseline accepts today's timings.
            timings=(--timings print)
          fi
          venv-branch/bin/automl check "branch/$BASELINE" "${timings[@]}" \
            --markdown "$GITHUB_STEP_SUMMARY" --junit gate.xml --json gate.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: |
            gate.xml
            gate.json
