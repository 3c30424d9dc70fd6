# What ci/demo, ci/test and ci/bench install. Sourced from the root of the checkout.
# Each function skips what is already there, and says what it has to leave out.

cache=${RBSAMPLE_CI_CACHE:-$HOME/.cache/rbsample-ci}
venv=.venv
unset PYTHONDONTWRITEBYTECODE # or each of the many starts of rbsample would compile it anew

have() { command -v "$1" >/dev/null; }

left_out() { echo "Left out: $*" >&2; }

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || { echo "$output" >&2; return 1; }
}

# conda_install FOLDER PROGRAM PACKAGE...: from conda-forge, unless FOLDER already has PROGRAM.
conda_install() {
    local folder=$cache/$1 program=$2 package=$3
    [ -x "$folder/bin/$program" ] && [ ! -e "$folder.unfinished" ] && return
    have micromamba || { left_out "$package (needs micromamba)"; return 1; }
    echo "Installing $package"
    mkdir -p "$(dirname "$folder")" && touch "$folder.unfinished" && rm -rf "$folder"
    quietly micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge "${@:3}" ||
        { rm -rf "$folder"; left_out "$package (micromamba failed)"; return 1; }
    rm "$folder.unfinished"
}

# debian_install PACKAGE...
debian_install() {
    local package absent=()
    for package; do
        [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            absent+=("$package")
    done
    [ ${#absent[@]} = 0 ] && return
    have apt-get && [ "$(id -u)" = 0 ] ||
        { left_out "Debian's ${absent[*]} (needs apt-get and root)"; return 1; }
    echo "Installing ${absent[*]}"
    quietly apt-get update &&
        quietly env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${absent[@]}" ||
        { left_out "Debian's ${absent[*]} (apt-get failed)"; return 1; }
}

# debian_mirror: the one that this machine's apt uses.
debian_mirror() {
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep . ||
        { echo "This needs Debian, and lists from apt-get update." >&2; return 1; }
}

# debian_unpack FOLDER ARCHITECTURE PACKAGE...: Debian 13's, with all that they depend on. None is configured.
debian_unpack() {
    local folder=$cache/$1 architecture=$2 packages=${*:3}
    [ "$(cat "$folder.packages" 2>/dev/null)" = "$packages" ] && return
    debian_install mmdebstrap debian-archive-keyring
    echo "Unpacking Debian for $architecture"
    mkdir -p "$(dirname "$folder")" && rm -rf "$folder" "$folder.packages"
    quietly mmdebstrap --variant=extract --architectures="$architecture" --include="base-files $packages" \
        trixie "$folder" "deb $(debian_mirror) trixie main"
    rm -f "$folder"/etc/{hostname,resolv.conf} # which are this machine's
    echo "$packages" >"$folder.packages"
}

# enter_ruby_source: fetches the source of Debian 13's Ruby into this folder, and enters it, ready to configure.
enter_ruby_source() {
    debian_install make autoconf automake ruby dpkg-dev debian-archive-keyring
    local apt=(apt-get -o "Dir::State::Lists=$PWD/lists" -o "Dir::Etc::SourceList=$PWD/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    mkdir -p lists/partial
    echo "deb-src $(debian_mirror) trixie main" >sources.list
    quietly "${apt[@]}" update
    quietly "${apt[@]}" source ruby3.3
    cd ruby3.3-*/ && cp /usr/share/misc/config.{guess,sub} tool/ && quietly autoconf
}

# npm_install PACKAGE@VERSION...
npm_install() {
    local package prefix=$cache/tools/npm PATH=$cache/tools/node/bin:$PATH
    for package; do
        [ -e "$prefix/lib/node_modules/${package%@*}/package.json" ] && continue
        have npm || { left_out "$package (needs npm)"; continue; }
        echo "Installing $package"
        quietly npm install --global --prefix "$prefix" "$package" || left_out "$package (npm failed)"
    done
}

# make_venv PYTHON [EXTRA]: rbsample, editable, in $venv.
make_venv() {
    local python=$1 extra=${2:-}
    local stamp=$venv/installed${extra:+-$extra} sources
    sources=$(cat pyproject.toml setup.py rbsample/_core/*.[ch] | cksum)
    [ -e rbsample/_core/_compiled.abi3.so ] && [ "$(cat "$stamp" 2>/dev/null)" = "$sources" ] && return
    if [ ! -x "$venv/bin/pip" ]; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
            { echo "rbsample needs Python 3.10 or later." >&2; return 1; }
        "$python" -c 'import ensurepip' 2>/dev/null || debian_install python3-venv
        "$python" -m venv "$venv"
    fi
    echo "Installing rbsample in $venv"
    # The default kind of editable install would add an import hook to the start-up that ci/bench measures.
    quietly "$venv/bin/pip" install --quiet --config-settings editable_mode=compat --editable ".${extra:+[$extra]}"
    echo "$sources" >"$stamp"
}

# install_test_needs [PYTHON]: a version such as 3.10, or "newest", from conda-forge. By default, python3.
install_test_needs() {
    local version python=python3
    if [ -n "${1:-}" ]; then
        conda_install "pythons/$1" python "$([ "$1" = newest ] && echo python || echo "python=$1")"
        python=$cache/pythons/$1/bin/python
        venv=.venv-$1
    fi
    RBSAMPLE_STRICT_BUILD=1 make_venv "$python" test
    # shellcheck disable=SC2046
    debian_install $(grep -v '^#' ci/debian-packages.txt) || true
    for version in $(<ci/rubies.txt); do
        conda_install "rubies/$version" ruby "ruby=$version" || true
    done
    conda_install tools/rbspy rbspy rbspy=0.45.0 || true
    conda_install tools/go go go-nocgo=1.24 || true
    conda_install tools/node node nodejs=24 || true
    npm_install speedscope@1.25.0 @firefox-devtools/profiler-cli@0.10.0
    have apt-get && quietly ci/foreign-rubies || left_out "Debian's Ruby for arm64 and i386"
}

# install_release_tools MACHINE: what ci/release builds with, and the runtime that goes into the executable.
wheel_glibc=2.17 bundled_glibc=2.28
install_release_tools() {
    local machine=$1 platform=linux-${1#x86_} blas=()
    # rbsample calls no BLAS, but NumPy must have one. Netlib's is the smallest.
    [ "$machine" != x86_64 ] || blas=('libblas=*=*netlib')
    [ "$machine" = "$(uname -m)" ] || have "qemu-$machine" || debian_install qemu-user
    conda_install pythons/3.10 python python=3.10
    conda_install packaging auditwheel auditwheel python=3.13 python-build patchelf
    conda_install "compilers/$machine" "$machine-conda-linux-gnu-gcc" "gcc_$platform" "sysroot_$platform=$wheel_glibc"
    CONDA_OVERRIDE_GLIBC=$bundled_glibc conda_install "runtime/$machine" python python=3.13 psutil numpy "${blas[@]}" \
        "sysroot_$platform=$bundled_glibc" --platform "$platform" --no-pyc
}

# any_ruby: sets $ruby to the one on PATH, or else gets one.
any_ruby() {
    local latest
    latest=$(tail -n 1 ci/rubies.txt)
    if have ruby; then
        ruby=ruby
    elif conda_install "rubies/$latest" ruby "ruby=$latest"; then
        ruby=$cache/rubies/$latest/bin/ruby
    elif debian_install ruby; then
        ruby=ruby
    else
        echo "Found no Ruby. Install one, or micromamba, and try again." >&2
        return 1
    fi
}
