# shellcheck shell=bash
# Sourced by tests/compat/run and tests/bench/run. `prepare` builds the programs that both drive,
# at the versions in go.mod, and exports their locations as COMPAT_BIN and QUORATE_BIN.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

die() {
    echo "$0: $*" >&2
    exit 2
}

build_tool() {
    go -C "$root/tests/compat" build -o "$COMPAT_BIN/$1" "$2"
}

build_pinned_tools() {
    command -v go >/dev/null ||
        die "Go is needed to build etcd and its clients, and is not on PATH; see https://go.dev/doc/install"
    export COMPAT_BIN=$root/target/compat/bin
    mkdir -p "$COMPAT_BIN"
    echo "Building etcd's tools; the first time takes a few minutes." >&2
    build_tool etcd go.etcd.io/etcd/server/v3
    build_tool etcdctl go.etcd.io/etcd/etcdctl/v3
    build_tool etcdutl go.etcd.io/etcd/etcdutl/v3
    build_tool benchmark go.etcd.io/etcd/v3/tools/benchmark
}

# Builds $COMPAT_BIN/etcd-3.5 and etcd-3.6. Each release needs its own versions of etcd's libraries,
# and so is pinned in a module of its own.
build_older_etcds() {
    local module programs
    echo "Building older releases of etcd; the first time takes a few minutes." >&2
    for module in "$root"/tests/compat/releases/*; do
        programs=$COMPAT_BIN/etcd-${module##*/}
        go -C "$module" build -o "$programs/etcd" go.etcd.io/etcd/server/v3
        go -C "$module" build -o "$programs/etcdctl" go.etcd.io/etcd/etcdctl/v3
        go -C "$module" build -o "$programs/etcdutl" go.etcd.io/etcd/etcdutl/v3
    done
}

build_quorate() {
    if [[ -z ${QUORATE_BIN:-} ]]; then
        (cd "$root" && cargo build --release --locked)
        QUORATE_BIN=${CARGO_TARGET_DIR:-target}/release/quorate
        [[ $QUORATE_BIN == /* ]] || QUORATE_BIN=$root/$QUORATE_BIN
    fi
    [[ -f $QUORATE_BIN && -x $QUORATE_BIN ]] || die "QUORATE_BIN is not a program: $QUORATE_BIN"
    # Each Go test runs in its own package's directory, where a relative path would break.
    QUORATE_BIN=$(realpath "$QUORATE_BIN")
    export QUORATE_BIN
}

prepare() {
    [[ $(uname) == Linux ]] || die "this runs on Linux only"
    build_pinned_tools
    build_quorate
}
