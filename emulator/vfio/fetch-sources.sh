#!/bin/bash
# Prints the directory of nvmelab's cache that holds the sources of libvfio-user and json-c, after
# fetching them if this is its first use. docs/reference/install.md has the variables.
#
# Debian has no package of libvfio-user, but its source package of QEMU carries a copy.
set -euo pipefail
export LC_ALL=C

# Each tarball's suite, its place in Debian's archive, and its SHA-256.
qemu=(trixie-backports pool/main/q/qemu/qemu_11.1.4+ds.orig.tar.xz 7997a86f528bfe016c4f6446a2a991e86ac66d5e7d45824109b561c4a18e997a)
json_c=(trixie pool/main/j/json-c/json-c_0.18+ds.orig.tar.xz f6439962c9622c1f9f4746d5b3daf5e0800c335281b048fab00159f2a29d7daa)
# A time at which the archive had both.
date=20261230T120000Z
# What `digest` prints of the files that are kept.
contents=b913f861ce7f168d3b93e9ee291f9bd5eb08b79f8f4a0391a36d48ca84329410

entry=libvfio-user-${contents::12}
apt_helper=/usr/lib/apt/apt-helper
is_local='^(file|copy):/'

say() { echo "nvmelab: $*" >&2; }
fail() { say "$@" && exit 1; }

# Percent-encodes an address's login, so that no program takes a part of it for a host and prints it.
encoded() {
    [[ ! $1 =~ $is_local && $1 =~ ^([[:alnum:]+.-]+://)?(.*)@(.*)$ ]] || { printf %s "$1" && return; }
    local login=${BASH_REMATCH[2]} rest=${BASH_REMATCH[3]}
    printf %s "${BASH_REMATCH[1]:-http://}"
    while [[ $login ]]; do
        case $login in
        [[:alnum:]:]* | %[[:xdigit:]][[:xdigit:]]*) printf %s "${login::1}" ;;
        *) printf %%%02X "'$login" ;;
        esac
        login=${login:1}
    done
    printf @%s "$rest"
}

without_logins() { sed -E 's|([[:alnum:]+.-]+://)?[^[:space:]]*@|\1|g'; }

# Sets `mirrors` to the suite's own mirror, and then those that keep what it has dropped.
choose_mirrors() {
    local own=NVMELAB_MIRROR_${1^^} named usual fallbacks mirror
    own=${own//-/_}
    read -r named <<<"${!own:-${NVMELAB_MIRROR:-}}"
    usual="http://archive.debian.org/debian http://snapshot.debian.org/archive/debian/{date}"
    [[ -z $named ]] || usual=none
    read -r -a fallbacks <<<"${NVMELAB_FALLBACK_MIRRORS:-$usual}"
    mirrors=()
    for mirror in "${named:-http://deb.debian.org/debian}" "${fallbacks[@]}"; do
        [[ $mirror =~ $is_local || ${mirror#*://} != */*@* ]] ||
            fail "a mirror's address has an @ after a /, so its host is in doubt: write a / in" \
                "its password as %2F, and an @ in its path as %40"
        mirror=${mirror//"{date}"/$date}
        [[ ${mirror,,} == none ]] || mirrors+=("$(encoded "${mirror%/}")")
    done
}

# Saves an address as the file `download`, and adds any complaint to the file `log`.
download() {
    rm -f download
    # apt's helper knows the host's proxy, but would have a login on its command line.
    if [[ $1 =~ $is_local ]]; then
        local path=${1#*:}
        cp -- "$(printf %b "${path//%/\\x}")" download
    elif [[ -x $apt_helper && $1 != *@* ]]; then
        "$apt_helper" -o APT::Sandbox::User=root download-file "$1" download
    elif command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --globoff --retry 3 --connect-timeout 30 \
            --speed-limit 1 --speed-time 120 --output download --config <(echo "url = \"$1\"")
    else
        echo "curl is missing, which a mirror with a login or a host without apt needs: install it" && false
    fi 2>&1 </dev/null 9>&- | without_logins >>log
}

decompressed() {
    if command -v xz >/dev/null; then
        xz --decompress --stdout download
    elif [[ -x $apt_helper ]]; then
        ln -f download download.xz && "$apt_helper" cat-file download.xz
    else
        fail "xz is missing: install it"
    fi
}

# Leaves a pinned tarball in the file `download`.
download_pinned() {
    local suite=$1 path=$2 checksum=$3 mirror
    choose_mirrors "$suite"
    : >log
    for mirror in "${mirrors[@]}"; do
        download "$mirror/$path" || continue
        [[ $(sha256sum <download) != "$checksum  -" ]] || return 0
        echo "$mirror/$path has the wrong checksum" | without_logins >>log
    done
    # A later tarball will do if the files that are kept are the same, which `fetch` checks.
    local package=${path##*/}
    download "${mirrors[0]}/dists/$suite/main/source/Sources.xz" &&
        package=$(decompressed | grep -Eo " ${package%%_*}_[[:alnum:].+~-]+\.orig\.tar\.xz$" | tail -n 1) &&
        [[ ${path%/*}/${package# } != "$path" ]] &&
        download "${mirrors[0]}/${path%/*}/${package# }" && return
    cat log >&2
    fail "cannot fetch $path from $(without_logins <<<"${mirrors[0]}"): check the network and the" \
        "proxy settings, or set NVMELAB_MIRROR or NVMELAB_FALLBACK_MIRRORS to a mirror that has it"
}

# Unpacks the members of `download` that match, less some leading directories, in a new directory.
unpack() {
    mkdir -p "$1"
    decompressed | tar --extract --no-same-owner --directory "$1" --strip-components="$2" \
        --wildcards --no-wildcards-match-slash "${@:3}" ||
        fail "cannot unpack ${1##*/}: free some space, or set NVMELAB_MIRROR to another mirror"
}

digest() { (cd "$1" && find . ! -type d -print0 | sort -z | xargs -0 sha256sum | sha256sum); }

# Fills the directory `output`, with the current directory as scratch space.
fetch() {
    for name in http_proxy https_proxy; do
        [[ -z ${!name:-} ]] || export "$name=$(encoded "${!name}")"
    done
    download_pinned "${qemu[@]}"
    unpack output/libvfio-user 3 \*/subprojects/libvfio-user/{lib,include,LICENSE}
    download_pinned "${json_c[@]}"
    unpack output/json-c 1 \*/{\*.c,\*.h,json.h.cmakein,COPYING}
    local found
    found=$(digest output)
    [[ $found == "$contents  -" ]] ||
        fail "the mirror has other sources of libvfio-user or json-c than the pinned ones" \
            "(${found%% *}): set NVMELAB_FALLBACK_MIRRORS to a snapshot of Debian at $date"
}

home=~
cache=${NVMELAB_CACHE:-${XDG_CACHE_HOME:-$home/.cache}/nvmelab}
[[ $cache != \~ && $cache != \~/* ]] || cache=$home${cache:1}
[[ $cache == /* ]] || cache=$PWD/$cache

if [[ ! -e $cache/$entry ]]; then
    { mkdir -p "$cache/locks" && exec 9>"$cache/locks/$entry"; } ||
        fail "cannot write to the cache $cache: set NVMELAB_CACHE to a directory of your own"
    flock --nonblock 9 || { say "waiting for another run to finish with libvfio-user" && flock 9; }
fi
if [[ ! -e $cache/$entry ]]; then
    say "setting up libvfio-user"
    # The name is fresh each time, since the tools of a killed build may still be writing.
    rm -rf "$cache/.$entry."* || true
    scratch=$(mktemp --directory "$cache/.$entry.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    fetch
    mv --no-target-directory output "$cache/$entry"
fi
printf '%s\n' "$cache/$entry"
