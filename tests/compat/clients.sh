# shellcheck shell=bash
# Sourced after tools.sh. Installs the clients and linters that are not Go modules, each in its own
# directory under target/compat, at pinned versions.

installed=${root:?}/target/compat
manifests=$root/tests/compat/clients

need() {
    command -v "$1" >/dev/null || die "$1 is needed to install $2, and is not on PATH"
}

# install_once NAME PINS COMMAND... runs the command on a cleared target/compat/NAME, unless it has
# already succeeded with the same pins. The path counts too, since environments cannot be moved.
install_once() {
    local dir=$installed/$1 stamp
    stamp=$(cksum <<<"$dir $2")
    if [[ -f $dir/stamp && $(<"$dir/stamp") == "$stamp" ]]; then
        return
    fi
    echo "Installing $dir" >&2
    rm -rf "$dir"
    "${@:3}" "$dir"
    echo "$stamp" >"$dir/stamp"
}

# install_from_conda NAME MICROMAMBA_ARGUMENT...
install_from_conda() {
    need micromamba "$1"
    install_once "$1" "${*:2}" micromamba create --quiet --yes --override-channels --channel conda-forge "${@:2}" --prefix
}

install_shellcheck() {
    install_from_conda shellcheck shellcheck=0.11.0
}

install_kubernetes() {
    # The dependencies are the programs of a node, which no test runs.
    install_from_conda kubernetes --no-deps kubernetes-server=1.34.3 kubernetes-client=1.34.3
}

install_seaweedfs() {
    install_from_conda seaweedfs --no-deps seaweedfs=4.18
}

unpack_debian_package() {
    mkdir -p "$2"
    (cd "$2" && apt-get download -qq "$1" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
}

# install_from_debian NAME PACKAGE=VERSION takes Debian 12's. It is only unpacked, since installing
# it would start a service.
install_from_debian() {
    need apt-get "$1"
    install_once "$1" "$2" unpack_debian_package "$2"
}

# What tests/compat/deployment runs, and a bare Debian lacks.
install_system_tools() {
    if ! { hash ip systemd-sysusers systemd-analyze openssl strip; } 2>/dev/null; then
        ((EUID == 0)) || die "install iproute2, systemd, openssl and binutils first"
        apt-get update -qq
        apt-get install --yes -qq --no-install-recommends iproute2 systemd openssl binutils
    fi
}

install_old_etcd() {
    install_from_debian etcd-3.4 'etcd-server=3.4.23-*'
}

install_prometheus() {
    install_from_debian prometheus 'prometheus=2.42.0+*'
}

# Its go.mod replaces a module, which `go install` refuses, so it is built where it is unpacked.
build_jaeger() {
    mkdir -p "$2"
    go -C "$2" mod download "$1"
    go -C "$(go env GOMODCACHE)/$1" build -buildvcs=false -o "$2/jaeger" ./cmd/jaeger
}

# Jaeger 2 is published under the module's v1 tags: this one is Jaeger 2.13.
install_jaeger() {
    local module=github.com/jaegertracing/jaeger@v1.76.0
    install_once jaeger "$module" build_jaeger "$module"
}

create_python_environment() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$manifests/python/requirements.txt"
}

install_python_clients() {
    need python3 "Patroni and aetcd"
    install_once python "$(<"$manifests/python/requirements.txt")" create_python_environment
}

fetch_node_modules() {
    mkdir -p "$2"
    cp "$1"/package*.json "$2"
    (cd "$2" && npm ci --ignore-scripts --loglevel=error)
}

install_node_client() {
    need npm etcd3
    install_once node "$(<"$manifests/node/package-lock.json")" fetch_node_modules "$manifests/node"
    # Node looks for modules beside the file that imports them.
    cp "$manifests"/node/*.js "$installed/node"
}

install_console_tools() {
    need npm "Playwright and TypeScript"
    install_once console "$(<"$root/tests/console/package-lock.json")" fetch_node_modules "$root/tests/console"
    ln -sfn "$installed/console/node_modules" "$root/tests/console/node_modules"
}

# Debian keeps only the current release of it, so there is no version to pin.
install_chromium() {
    if ! hash "${CHROMIUM:-chromium}" 2>/dev/null; then
        ((EUID == 0)) || die "install chromium first, or name its program in CHROMIUM"
        apt-get update -qq
        apt-get install --yes -qq --no-install-recommends chromium >/dev/null
    fi
}

fetch_jars() {
    mvn --batch-mode --quiet --file "$manifests/java/pom.xml" -Dmaven.repo.local="$installed/maven" \
        -DoutputDirectory="$1/lib" dependency:copy-dependencies
}

# The compiler is also the linter.
install_java_client() {
    need mvn jetcd
    install_once java "$(<"$manifests/java/pom.xml")" fetch_jars
    javac -Xlint:all -Werror --release 17 -classpath "$installed/java/lib/*" -d "$installed/java/classes" "$manifests"/java/*.java
}

build_commit() {
    mkdir -p "$2/source"
    git -C "$root" archive "$1" | tar --extract --directory "$2/source"
    (cd "$2/source" && CARGO_TARGET_DIR=$2/target CARGO_PROFILE_DEV_DEBUG=false cargo build --quiet --locked)
    mv "$2/target/debug/quorate" "$2"
    rm -rf "$2/source" "$2/target"
}

# The first release, which has format 1. It takes a clone with its history.
install_format_1() {
    install_once format-1 3a86e1f build_commit 3a86e1f
    export QUORATE_FORMAT_1_BIN=$installed/format-1/quorate
}
