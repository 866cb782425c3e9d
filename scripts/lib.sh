# shellcheck shell=bash
# Shared by the scripts: messages, installing what is missing, timed stages.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[[ $target == /* ]] || target=$PWD/$target
export CARGO_TARGET_DIR=$target
# An ordinary user's PATH lacks these on Debian, as does a shell older than its rustup.
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '%s\n' "$*" >&2; }

die() {
    say "${0##*/}: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo: $*"
    fi
}

# Takes PROGRAM:PACKAGE pairs, and installs the Debian package of each program that is missing.
need() {
    local pair packages=()
    for pair; do
        have "${pair%%:*}" || packages+=("${pair#*:}")
    done
    ((${#packages[@]})) || return 0
    have apt-get || die "install these with your system's package manager, then try again (Debian's names): ${packages[*]}"
    say "Installing ${packages[*]}"
    as_root "$root/scripts/install-packages" "${packages[@]}"
}

need_rust() {
    have cargo || die "Rust is missing: install it from https://rustup.rs, then try again"
    need cc:build-essential
}

# Makes $target/venv/NAME from a requirements file, again whenever that file changes.
need_venv() {
    local venv=$target/venv/$1 requirements=$2
    cmp -s "$requirements" "$venv/requirements.txt" && return
    need python3:python3-venv
    python3 -c 'import ensurepip' 2>/dev/null || as_root "$root/scripts/install-packages" python3-venv
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$requirements"
    cp "$requirements" "$venv/requirements.txt"
}

# need_conda NAME SPEC: makes $target/conda/NAME from a conda-forge package, again whenever SPEC changes.
need_conda() {
    local prefix=$target/conda/$1
    [[ $(cat "$prefix/spec" 2>/dev/null) == "$2" ]] && return
    have micromamba || die "$2 comes from conda-forge: install micromamba (https://mamba.readthedocs.io), then try again"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$2"
    echo "$2" >"$prefix/spec"
}

# Runs a command under a title, and says how long it took. What runs in containers is not in the CPU time.
stage() {
    local TIMEFORMAT="<== $1: %0R s (CPU: %0U s user, %0S s system)"
    say "==> $1"
    time "${@:2}"
}

background=()

# in_background TITLE COMMAND...: a stage that runs beside the caller. finish_background shows its output.
in_background() {
    local log
    log=$(mktemp)
    say "==> $1, in the background"
    # Without a trap of its own, it would ignore Ctrl-C.
    (trap 'exit 130' INT && stage "$@") >"$log" 2>&1 &
    background+=("$!" "$log" "$1")
    # Waits even after a failure: a package manager must not be left half-way.
    trap finish_background EXIT
}

finish_background() {
    local at failed=
    trap - EXIT
    for ((at = 0; at < ${#background[@]}; at += 3)); do
        wait "${background[at]}" || failed+=" '${background[at + 2]}'"
        cat "${background[at + 1]}" >&2
        rm "${background[at + 1]}"
    done
    background=()
    [[ -z $failed ]] || die "failed in the background:$failed"
}
