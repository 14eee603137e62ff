# Runs the suite for any repository that calls it. docs/reference/github.md shows how.
# Inputs reach the scripts through `env` alone, so they stay text.
name: NVMe conformance

on:
  workflow_call:
    inputs:
      target:
        description: What answers, as for `nvmelab run --target`
        type: string
        default: emulator
      profile:
        description: A stock profile, or a TOML file in your repository. The default is one that suits each test
        type: string
      path:
        description: Some of direct, ioctl, uring and block, comma-separated. The default is all
        type: string
      kernel:
        description: Some of 6.1, 6.12 and latest, comma-separated
        type: string
      arguments:
        description: Selectors and further options of `nvmelab run`, split at white space
        type: string
      allow-writes:
        description: The serial number of a device that tests may overwrite. A server that `setup` starts needs none
        type: string
      allow-destructive:
        description: What else tests may do to it, as for `nvmelab run --allow-destructive`
        type: string
      baseline:
        description: A baseline in your repository. Without one, any failure fails the gate
        type: string
      shards:
        description: How many jobs share the tests, from 1 to 256
        type: number
        default: 1
      setup:
        description: A bash script in your repository that each shard runs first, to build or start your device
        type: string
      name:
        description: How the name of the report's artifact begins
        type: string
        default: nvmelab
      runs-on:
        description: The label of an x86-64 Linux runner that has Docker
        type: string
        default: ubuntu-latest
      image:
        description: The jobs' container, which is Debian 13 or is built on it
        type: string
        default: debian:13
      container-options:
        description: Options of the shards' containers, such as `--device /dev/kvm`
        type: string
    outputs:
      report:
        description: The name of the report's artifact
        value: ${{ jobs.gate.outputs.report }}

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  DEBIAN_FRONTEND: noninteractive
  NVMELAB_CACHE: /var/cache/nvmelab

jobs:
  build:
    runs-on: ${{ inputs.runs-on }}
    container: ${{ inputs.image }}
    timeout-minutes: 30
    outputs:
      call: ${{ steps.plan.outputs.call }}
      shards: ${{ steps.plan.outputs.shards }}
      bench: ${{ steps.plan.outputs.bench }}
    steps:
      - &packages
        # gcc is for the caller's `setup`.
        name: Install packages
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends \
            ca-certificates debian-archive-keyring gcc git libc6-dev python3-venv zstd
          python3 -m venv /opt/nvmelab
          echo /opt/nvmelab/bin >>"$GITHUB_PATH"
      - name: Check out nvmelab
        uses: actions/checkout@v6
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          persist-credentials: false
      - name: Plan
        id: plan
        env:
          SHARDS: ${{ inputs.shards }}
          NEEDS: ${{ inputs.name }} ${{ inputs.target }} ${{ inputs.path }} ${{ inputs.kernel }}
        run: |
          if ! [[ $SHARDS =~ ^[1-9][0-9]{0,2}$ ]] || ((SHARDS > 256)); then
            echo "::error::shards must be a whole number from 1 to 256"
            exit 2
          fi
          code=(conformance/nvmelab/bench/*.py conformance/nvmelab/bench/debian/*.*)
          bench=$(cat "${code[@]}" - <<<"$NEEDS" | sha256sum | cut -c -16)
          {
            # All the calls of a run share its artifacts, and two may even have the same inputs.
            echo "call=$(od -An -N6 -tx1 /dev/urandom | tr -d ' ')"
            echo "shards=[$(seq --separator , "$SHARDS")]"
            echo "bench=nvmelab-bench-$bench"
          } >>"$GITHUB_OUTPUT"
      - name: Cache the wheel
        id: wheel
        uses: actions/cache@v5
        with:
          path: dist
          key: nvmelab-wheel-${{ job.workflow_sha }}
      - name: Build the wheel
        if: steps.wheel.outputs.cache-hit != 'true'
        run: |
          tools/wheel dist
          cp tools/constraints.txt dist
      - uses: actions/upload-artifact@v6
        with:
          name: nvmelab.${{ steps.plan.outputs.call }}.wheel
          path: dist

  shard:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.build.outputs.shards) }}
    runs-on: ${{ inputs.runs-on }}
    container:
      image: ${{ inputs.image }}
      options: --init ${{ inputs.container-options }}
    timeout-minutes: 120
    steps:
      - *packages
      - name: Check out your repository
        uses: actions/checkout@v6
        with:
          persist-credentials: false
      - &download
        uses: actions/download-artifact@v7
        with:
          name: nvmelab.${{ needs.build.outputs.call }}.wheel
          path: /tmp/nvmelab/wheel
      - &install
        name: Install nvmelab
        run: pip install --constraint /tmp/nvmelab/wheel/constraints.txt /tmp/nvmelab/wheel/*.whl
      - name: Cache the bench
        uses: actions/cache@v5
        with:
          path: ${{ env.NVMELAB_CACHE }}
          key: ${{ needs.build.outputs.bench }}-${{ hashFiles('nvmelab.lock') }}
      - name: Set up your device
        if: inputs.setup != ''
        env:
          SETUP: ${{ inputs.setup }}
          TARGET: ${{ inputs.target }}
          CHOSEN: ${{ inputs.allow-writes }}${{ inputs.allow-destructive }}
          ARGUMENTS: ${{ inputs.arguments }}
          SERIAL_FILE: /tmp/nvmelab/serial
        run: |
          case ${TARGET,,} in
          vfio-user:?*) socket=${TARGET#*:} ;;
          emulator:?*) socket=${TARGET#*:}/cntrl ;;
          *) socket= ;;
          esac
          socket=${socket/#\~\//"$HOME"/}
          # A server that was there before is somebody's data. One that this job starts is its own.
          [[ ! -e $socket ]] || socket=
          bash -e -- "$SETUP"
          if [[ -S $socket && -z $CHOSEN && $ARGUMENTS != *--allow-* ]]; then
            python3 -P -m nvmelab.targets.serial_number "$socket" >"$SERIAL_FILE" || {
              echo "::error::give the device's serial number in the input allow-writes"
              exit 2
            }
          fi
      - name: Run the suite
        env:
          TARGET: ${{ inputs.target }}
          PROFILE: ${{ inputs.profile }}
          PATHS: ${{ inputs.path }}
          KERNELS: ${{ inputs.kernel }}
          ARGUMENTS: ${{ inputs.arguments }}
          WRITES: ${{ inputs.allow-writes }}
          DESTRUCTIVE: ${{ inputs.allow-destructive }}
          SERIAL_FILE: /tmp/nvmelab/serial
          BASELINE: ${{ inputs.baseline }}
          SHARD: ${{ matrix.shard }}/${{ inputs.shards }}
          OUT: /tmp/nvmelab/shards/${{ matrix.shard }}/${{ github.run_attempt }}
          INPUTS: ${{ toJSON(inputs) }}
          CALL: ${{ needs.build.outputs.call }} ${{ github.sha }}
        run: |
          read -r -a arguments <<<"${ARGUMENTS//[$'\r\n']/ }"
          if [[ -e $SERIAL_FILE ]]; then
            WRITES=$(<"$SERIAL_FILE") DESTRUCTIVE=all
          fi
          # Results are for the gate to judge. This fails only if there are none.
          nvmelab run "${arguments[@]}" --target="$TARGET" --shard="$SHARD" --out="$OUT" \
            ${PROFILE:+"--profile=$PROFILE"} ${PATHS:+"--path=$PATHS"} \
            ${WRITES:+"--allow-writes=$WRITES"} ${DESTRUCTIVE:+"--allow-destructive=$DESTRUCTIVE"} \
            ${KERNELS:+"--kernel=$KERNELS"} ${BASELINE:+"--baseline=$BASELINE"} ||
            test -e "$OUT/results.json"
          # The gate works this digest out again, from its own inputs.
          python3 -m json.tool --sort-keys <<<"$INPUTS" |
            cat - <(echo "$CALL $SHARD") "$OUT/results.json" | sha256sum >"$OUT/origin"
      - uses: actions/upload-artifact@v6
        with:
          name: nvmelab.${{ needs.build.outputs.call }}.shard-${{ matrix.shard }}.${{ github.run_attempt }}
          path: /tmp/nvmelab/shards

  gate:
    needs: [build, shard]
    # Even after a shard has failed: GitHub counts a skipped job as a passed check.
    if: ${{ !cancelled() }}
    runs-on: ${{ inputs.runs-on }}
    container: ${{ inputs.image }}
    timeout-minutes: 15
    env:
      REPORT: ${{ inputs.name }}-${{ needs.build.outputs.call }}-${{ github.run_attempt }}
    outputs:
      report: ${{ env.REPORT }}
    steps:
      - *packages
      - *download
      - *install
      - uses: actions/download-artifact@v7
        with:
          pattern: nvmelab.${{ needs.build.outputs.call }}.shard-*
          merge-multiple: true
          path: /tmp/nvmelab/shards
      - name: Merge and judge
        env:
          SHARDS: ${{ inputs.shards }}
          SHARD_JOBS: ${{ needs.shard.result }}
          RESULTS: /tmp/nvmelab/shards
          OUT: /tmp/nvmelab/report
          INPUTS: ${{ toJSON(inputs) }}
          CALL: ${{ needs.build.outputs.call }} ${{ github.sha }}
        run: |
          refuse() {
            echo "nvmelab: $1: run all the jobs again"
            exit 2
          }
          judge() {
            inputs=$(python3 -m json.tool --sort-keys <<<"$INPUTS")
            found=()
            for shard in $(seq "$SHARDS"); do
              # `report` names a shard that is missing. Of one that was run again, the last counts.
              [[ -d $RESULTS/$shard ]] || continue
              last=$(printf '%s\n' "$RESULTS/$shard"/* | sort --version-sort | tail -n 1)
              cat - <(echo "$CALL $shard/$SHARDS") "$last/results.json" <<<"$inputs" | sha256sum |
                cmp --silent - "$last/origin" ||
                refuse "the results of shard $shard were not made from the inputs of this call"
              found+=("$last")
            done
            ((${#found[@]})) || refuse "no shard has results"
            echo "Artifact: $REPORT"
            nvmelab report "${found[@]}" --out="$OUT"
            [[ $SHARD_JOBS == success ]] ||
              refuse "a shard's job failed, so its results are those of an earlier attempt"
          }
          # Indented, a device's words are not Markdown.
          judge 2>&1 | sed 's/^/    /' | tee --append "$GITHUB_STEP_SUMMARY"
      - name: Upload the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: ${{ env.REPORT }}
          path: /tmp/nvmelab/report
