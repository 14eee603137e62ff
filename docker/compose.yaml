# docker compose -f docker/compose.yaml up --build --exit-code-from bench
#
# The report goes to reports/compose. docs/reference/compose.md explains the variables.

x-common: &common
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      - BASE=${NVMELAB_BASE:-debian:13-slim}
      # The Dockerfile says why the mirrors have this name.
      - ftp_proxy=${NVMELAB_MIRROR:-}|${NVMELAB_MIRROR_TRIXIE:-}|${NVMELAB_MIRROR_TRIXIE_BACKPORTS:-}|${NVMELAB_FALLBACK_MIRRORS:-}
      - http_proxy
      - https_proxy
      - no_proxy
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  read_only: true
  tmpfs: [/tmp]
  working_dir: /tmp

services:
  emulator:
    <<: *common
    entrypoint: [/opt/nvmelab/emulator.sh]
    init: true
    network_mode: none
    environment:
      - NVMELAB_PROFILE
      - NVMELAB_SET
      - NVMELAB_DEFECT
      - NVMELAB_LOG
    volumes:
      - sockets:/run/nvmelab
      - ${NVMELAB_PROJECT:-..}:/project:ro
    healthcheck:
      # Either the launcher listens or a drive does. That takes one client, so its control is asked.
      test: >-
        grep --quiet /run/nvmelab/launcher /proc/net/unix ||
        nvmelab-emulator ctl --control /run/nvmelab/control counters
      interval: 3s
      timeout: 10s
      start_period: 60s

  bench:
    <<: *common
    entrypoint: [/opt/nvmelab/bench.py]
    depends_on:
      emulator:
        condition: service_healthy
    # Only to become the owner of reports/ and the suite's user, before the suite starts.
    user: root
    cap_add: [SETUID, SETGID]
    environment:
      # What a run would have to undo goes with its drive, which is in memory.
      - NVMELAB_STATE=/tmp/state
      - NVMELAB_SELECT
      - NVMELAB_PATH
      - NVMELAB_KERNEL
      - NVMELAB_BASELINE
      - NVMELAB_SHARD
      - NVMELAB_ACCEL
      - NVMELAB_MIRROR
      - NVMELAB_MIRROR_BOOKWORM
      - NVMELAB_MIRROR_TRIXIE
      - NVMELAB_MIRROR_TRIXIE_BACKPORTS
      - NVMELAB_FALLBACK_MIRRORS
      - http_proxy
      - https_proxy
      - no_proxy
    volumes:
      - sockets:/run/nvmelab
      - cache:/var/cache/nvmelab
      - ${NVMELAB_PROJECT:-..}:/project:ro
      # If it is missing, Docker must not make it: it would be root's.
      - type: bind
        source: ${NVMELAB_PROJECT:-..}/reports
        target: /reports

volumes:
  sockets:
  cache:
