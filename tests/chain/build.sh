# shellcheck shell=bash
# What `run` and `lint` build. They source this in its own directory.

products=$(cd ../.. && pwd)/target/chain
ffi=$products/ffi
# go.sum has no line for a module that is replaced, so its hash is here.
ffi_sum=h1:SCN0ue1bn6cSIMiYkhWnDfA1fHttKBkNWJutVkB2eR4=
# Compiling Lotus takes longer than running it, so it is compiled without inlining and debug information.
export GOFLAGS="${GOFLAGS-} '-gcflags=all=-l -dwarf=false'"

# need COMMAND PACKAGE installs Debian's package if the command is missing.
need() {
    command -v "$1" >/dev/null && return
    local as_root
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq && $as_root apt-get install -y -qq "$2"
}

# Makes the writable copy of filecoin-ffi that go.mod points to.
copy_ffi() {
    need pkg-config pkg-config
    grep -qsF "$ffi_sum" "$ffi/module" && return
    local module download
    module=$(awk '$1 ~ /filecoin-ffi$/ { print $1 "@" $2 }' go.mod)
    # Outside this module, whose go.mod cannot be resolved yet.
    if ! download=$(cd / && go mod download -json "$module") || [[ $download != *"\"Sum\": \"$ffi_sum\""* ]]; then
        echo "wanted $module with the hash $ffi_sum, but got $download" >&2
        exit 1
    fi
    rm -rf "$ffi" && mkdir -p "$products"
    cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module" "$ffi"
    # It is built with cuzk's toolchain, but is no part of cuzk's workspace.
    rm "$ffi/rust/rust-toolchain.toml"
    printf '\n[workspace]\n' >>"$ffi/rust/Cargo.toml"
    sed "s/@VERSION@/${module#*@}/; s/@PRIVATE_LIBS@/-lgcc_s -lutil -lrt -lpthread -lm -ldl/" \
        "$ffi/rust/filcrypto.pc.template" >"$ffi/filcrypto.pc"
    echo "$module $ffi_sum" >"$ffi/module"
}

# ffi_cargo COMMAND ARGUMENT... runs Cargo on libfilcrypto, with no GPU code. Its test build_headers writes filcrypto.h.
ffi_cargo() {
    HEADER_DIR=$ffi cargo "$@" --quiet --locked --manifest-path "$ffi/rust/Cargo.toml" --no-default-features --lib
}

# Makes filcrypto.h alone. It is enough for Go's tag nofvm, and leaving out the FVM saves most of the build.
build_header() {
    copy_ffi
    [ -e "$ffi/filcrypto.h" ] ||
        ffi_cargo test build_headers --features c-headers --target-dir "$ffi/rust/target/header" \
            --config profile.dev.debug=false --config profile.dev.incremental=false
}

# Makes libfilcrypto.a and filcrypto.h, from one build of their dependencies.
build_library() {
    copy_ffi
    local settings=(--features "fvm,c-headers" --target-dir "$ffi/rust/target" --config filcrypto.toml)
    ffi_cargo build --tests "${settings[@]}"
    ffi_cargo test build_headers "${settings[@]}" >/dev/null
    ln -sf rust/target/debug/libfilcrypto.a "$ffi"
}
