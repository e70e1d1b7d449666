# shellcheck shell=sh
# A Docker engine, the test images, bubblewrap and ripgrep. Sourced from the repository's root.

export TOOLBERTH_TEST_IMAGE=toolberth-test:full
export TOOLBERTH_TEST_IMAGE_NO_RIPGREP=toolberth-test:no-ripgrep
export TOOLBERTH_TEST_IMAGE_BUSYBOX=toolberth-test:busybox

# docker_needs PROGRAM PACKAGE
docker_needs() {
    command -v "$1" >/dev/null && return
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "The tests need $1. Install it (on Debian, the package $2) and run this again." >&2
        return 1
    fi
    [ -n "${docker_apt_updated:-}" ] || apt-get update -qq || return
    docker_apt_updated=1
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >/dev/null
}

docker_answers() { docker info >/dev/null 2>&1; }

docker_has() { docker image inspect "$@" >/dev/null 2>&1; }

# This engine leaves the machine's network alone. It stays up, so that later runs find the images.
docker_start_private() {
    export DOCKER_HOST="unix://$docker_home/docker.sock"
    docker_answers && return
    if [ "$(id -u)" != 0 ]; then
        echo "The tests need a running Docker engine. Start yours and run this again." >&2
        return 1
    fi
    docker_needs dockerd docker.io || return
    mkdir -p "$docker_home"
    setsid dockerd --data-root "$docker_home/data" --exec-root "$docker_home/exec" \
        --pidfile "$docker_home/pid" -H "$DOCKER_HOST" \
        --bridge=none --iptables=false --ip-forward=false --ip-masq=false \
        </dev/null >"$docker_home/log" 2>&1 &
    for _ in $(seq 120); do
        docker_answers && return
        sleep 0.5
    done
    echo "The private Docker engine did not start. See $docker_home/log." >&2
    return 1
}

docker_build_from_registry() {
    for docker_target in full no-ripgrep busybox; do
        docker build -q --target "$docker_target" -t "toolberth-test:$docker_target" \
            integration-tests/images >/dev/null || return
    done
}

docker_build_from_debian() (
    set -e
    docker_needs mmdebstrap mmdebstrap
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    sources=/etc/apt/sources.list.d/debian.sources
    [ -f "$sources" ] || sources=/etc/apt/sources.list
    # shellcheck disable=SC1091
    suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mmdebstrap --quiet --variant=essential \
        --include=python3,python3-venv,bash,ripgrep,git,procps,busybox-static \
        "$suite" "$scratch/debian" "$sources"

    mkdir -p "$scratch/busybox/bin" "$scratch/busybox/etc"
    mkdir -m 1777 "$scratch/busybox/tmp"
    mv "$scratch/debian/bin/busybox" "$scratch/busybox/bin/"
    chroot "$scratch/busybox" /bin/busybox --list | grep -vx busybox | while read -r applet; do
        ln -s busybox "$scratch/busybox/bin/$applet"
    done

    tar -C "$scratch/busybox" -c . | docker import - "$TOOLBERTH_TEST_IMAGE_BUSYBOX" >/dev/null
    tar -C "$scratch/debian" -c . | docker import - "$TOOLBERTH_TEST_IMAGE" >/dev/null
    rm "$scratch/debian/usr/bin/rg"
    tar -C "$scratch/debian" -c . | docker import - "$TOOLBERTH_TEST_IMAGE_NO_RIPGREP" >/dev/null
)

docker_prepare() {
    docker_needs bwrap bubblewrap && docker_needs rg ripgrep && docker_needs docker docker.io || return
    # Short, because a socket's path is limited to 108 bytes.
    docker_home=/var/lib/toolberth-docker
    docker_answers || docker_start_private || return
    docker_has "$TOOLBERTH_TEST_IMAGE" "$TOOLBERTH_TEST_IMAGE_NO_RIPGREP" \
        "$TOOLBERTH_TEST_IMAGE_BUSYBOX" && return
    echo "Building the test images" >&2
    # The private engine has no network for a Dockerfile's steps.
    if [ "${DOCKER_HOST:-}" != "unix://$docker_home/docker.sock" ]; then
        docker_build_from_registry && return
    fi
    docker_build_from_debian
}

docker_prepare
