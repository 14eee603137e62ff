#!/bin/bash
# Prints the directory of nvmelab's cache that holds libvfio-user/{lib,include,LICENSE} and
# json-c/{include,libjson-c.a,copyright}, after fetching them if this is its first use.
#
# Debian has no package of libvfio-user, but its source package of QEMU carries a copy. json-c comes
# from the oldest supported release, so that it links with any newer C library. apt fetches both as
# any user, with a private state, and checks the signatures. docs/reference/bench.md has the variables.
set -euo pipefail
export LC_ALL=C

# The name has to change whenever the contents do.
entry=libvfio-user-b88deecad7d0
qemu_suite=trixie-backports
json_c_suite=bookworm
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

say() { echo "nvmelab: $*" >&2; }
fail() { say "$@" && exit 1; }

# Percent-encodes an address's login, so that apt cannot take a part of it for a host and print it.
encoded() {
    [[ $1 =~ ^([[:alnum:]+.-]+://)?(.*)@(.*)$ ]] || { printf %s "$1" && return; }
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

# Prints how this machine reaches a mirror. Its hooks, sources and pins are left behind.
host_settings() {
    local inherited='^Acquire::(https?::|Retries|ForceIPv|Check-Valid-Until|Check-Date)'
    local proxy='^(Acquire::https?::Proxy(::[^ ]+)? ")(.*)";$'
    shopt -s nocasematch
    while read -r line; do
        if [[ $line =~ $proxy ]]; then
            echo "${BASH_REMATCH[1]}$(encoded "${BASH_REMATCH[3]}")\";"
        elif [[ $line =~ $inherited ]]; then
            echo "$line"
        fi
    done
}

# Sets apt up to keep its state in the current directory.
configure_apt() {
    read -r mirror < <(echo "${NVMELAB_MIRROR:-}")
    mirror=${mirror:-http://deb.debian.org/debian}
    if [[ ! $mirror =~ ^(mirror\+)?(file|copy):/ ]]; then
        [[ ${mirror#*://} != */*@* ]] || fail "NVMELAB_MIRROR has an @ after a /, so its host is in" \
            "doubt: write a / in its password as %2F, and an @ in its path as %40"
        mirror=$(encoded "$mirror")
    fi
    for name in http_proxy https_proxy; do
        [[ -z ${!name:-} ]] || export "$name=$(encoded "${!name}")"
    done

    # The settings and the sources may hold passwords, so their files lose their names while empty.
    exec 3<>settings 4<>sources
    rm settings sources
    mkdir -p lists/partial archives/partial none
    touch status
    cat >&3 <<'END'
Dir::State "./"; Dir::State::status "./status"; Dir::Cache "./"; Dir::Log "./";
Dir::Etc::main "/dev/null"; Dir::Etc::parts "./none";
Dir::Etc::sourcelist "/proc/self/fd/4"; Dir::Etc::sourceparts "./none";
Dir::Etc::preferences "./none/none"; Dir::Etc::preferencesparts "./none";
APT::Architecture "amd64"; APT::Architectures { "amd64"; }; APT::Update::Error-Mode "any";
Acquire::Languages "none"; Acquire::Retries "3"; Debug::NoLocking "true";
APT::Sandbox::User "root"; // Or root would download as a user who cannot reach the cache.
END
    apt-config dump | host_settings >&3
    export APT_CONFIG=/proc/self/fd/3
    # apt decodes a line of its sources once, and then the login in it once more.
    local login=${mirror%"${mirror##*@}"}
    local origin="[signed-by=$keyring] ${login//%/%25}${mirror##*@}"
    printf '%s\n' "deb-src $origin $qemu_suite main" "deb $origin $json_c_suite main" >&4
}

apt_get() {
    local log
    log=$(apt-get "$@" 2>&1 </dev/null 9>&- | without_logins) && return
    echo "$log" >&2
    fail "cannot fetch libvfio-user from $(echo "$mirror" | without_logins): check the network and" \
        "apt's proxy settings, update the package debian-archive-keyring, or set NVMELAB_MIRROR" \
        "to another mirror"
}

# Fills the directory `output`, with the current directory as scratch space.
fetch() {
    command -v apt-get >/dev/null || fail "apt-get is missing: use a Debian or Ubuntu host"
    [[ -e $keyring ]] || fail "$keyring is missing: install the package debian-archive-keyring"
    configure_apt
    apt_get update
    apt_get source --download-only --only-source qemu
    apt_get download libjson-c-dev libjson-c5

    mkdir -p output/libvfio-user output/json-c
    # apt can decompress where xz is not installed.
    /usr/lib/apt/apt-helper cat-file qemu_*.orig.tar.?? |
        tar --extract --no-same-owner --directory output/libvfio-user --strip-components=3 \
            --wildcards --no-wildcards-match-slash \*/subprojects/libvfio-user/{lib,include,LICENSE} ||
        fail "cannot unpack libvfio-user from QEMU's source: free some space, or update nvmelab"
    for package in ./*.deb; do dpkg-deb --extract "$package" .; done
    mv usr/include/json-c output/json-c/include
    mv usr/lib/x86_64-linux-gnu/libjson-c.a usr/share/doc/libjson-c5/copyright output/json-c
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
