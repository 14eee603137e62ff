#!/bin/sh
# The emulator service: serves the drive that the environment names, or else those that the suite
# asks for.
set -euf

sockets=/run/nvmelab

# The bench goes by which sockets there are, so none may be left of an emulator that was killed.
find "$sockets" -mindepth 1 -delete

if [ -z "${NVMELAB_PROFILE:-}${NVMELAB_SET:-}${NVMELAB_DEFECT:-}" ]; then
    TMPDIR=$sockets exec python -m nvmelab.bench.launcher "$sockets/launcher"
fi

# A name with a dot in it is a file of the project's.
locate() {
    case $1 in
    *.*) printf '%s\n' "/project/$1" ;;
    *) printf '%s\n' "$1" ;;
    esac
}

profile=$(locate "${NVMELAB_PROFILE:-nvm}")
if [ -n "${NVMELAB_DEFECT:-}" ]; then
    if [ -n "${NVMELAB_PROFILE:-}" ]; then
        echo "nvmelab: a defect brings its own profile: unset NVMELAB_PROFILE or NVMELAB_DEFECT" >&2
        exit 2
    fi
    profile=/tmp/defect.toml
    nvmelab defects --show -- "$(locate "$NVMELAB_DEFECT")" >"$profile"
fi

for setting in ${NVMELAB_SET:-}; do
    set -- "$@" "--set=$setting"
done

exec nvmelab-emulator serve --socket "$sockets/cntrl" --control "$sockets/control" "$@" -- "$profile"
