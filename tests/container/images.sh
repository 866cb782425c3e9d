# shellcheck shell=bash
# The stand-ins' names, under the variables that the Dockerfile and the compose files read, and Docker helpers.

# The host's own release, so that what the host has compiled also runs in them.
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# A changed recipe or compiler gets new images.
recipe=$(cat "${root:?}"/tests/container/stand-ins{,.Dockerfile} <(rustc --version) | cksum | cut -d ' ' -f 1)

export RUNTIME_IMAGE=tidegate-stand-in/debian:$release-$recipe
export RUST_IMAGE=tidegate-stand-in/rust:$release-$recipe
export REDIS_IMAGE=tidegate-stand-in/redis:$release-$recipe
export PROMETHEUS_IMAGE=tidegate-stand-in/prometheus:$release-$recipe

if docker compose version >/dev/null 2>&1; then
    compose() { docker compose "$@"; }
else
    compose() { docker-compose "$@"; }
fi

# extend_image BASE NEW [COMMIT_OPTION...]: adds the files of the tar archive on standard input.
extend_image() {
    local container status=0
    container=$(docker create "$1" true)
    docker cp - "$container:/" && docker commit "${@:3}" "$container" "$2" >/dev/null || status=$?
    docker rm "$container" >/dev/null
    return "$status"
}
