# Building and running the targets of tests/fuzz. Source it after common.sh.
# shellcheck shell=bash disable=SC2154  # common.sh sets $top and $arch

# fuzz_targets [TARGET...]: prints those named, or all.
fuzz_targets() {
    local target
    (($#)) || basename --suffix _fuzz.c "$top"/tests/fuzz/*_fuzz.c |
        if [[ $arch == x86_64 ]]; then cat; else grep -vxE 'loader|platform'; fi
    for target; do
        [[ -f $top/tests/fuzz/${target}_fuzz.c ]] || die "there is no fuzz target \"$target\""
        echo "$target"
    done
}

# compile_fuzzers DIRECTORY [MESON OPTION...]: builds the targets, and no more than they need.
compile_fuzzers() {
    local directory=$top/$1 log
    shift
    # llvm-16 has the symbolizer, and the tools that report coverage.
    install_packages clang-16 libclang-rt-16-dev llvm-16
    if [[ ! -f $directory/build.ninja ]]; then
        log=$(CC=clang-16 meson setup -Dfuzz=true -Db_lundef=false "$@" "$directory" "$top" 2>&1) ||
            die "meson failed: $log"
    fi
    log=$(ninja -C "$directory" fuzzers 2>&1) || die "cannot compile: $(grep -v '^\[' <<<"$log")"
}

build_fuzzers() {
    compile_fuzzers build-fuzz -Db_sanitize=address,undefined -Doptimization=1
}

# run_fuzzer TARGET CORPUS [LIBFUZZER OPTION...]: adds the seeds to that directory, and fuzzes. The
# log is build-fuzz/logs/TARGET.log, and an input that fails is saved beside it.
run_fuzzer() {
    local target=$1 corpus=$2 logs=$top/build-fuzz/logs scratch=/tmp launch=()
    shift 2
    [[ ! -w /dev/shm ]] || scratch=/dev/shm
    # Addresses feed the search, so a seed repeats only where they do. A container may refuse this.
    ! setarch --addr-no-randomize true 2>/dev/null || launch=(setarch --addr-no-randomize)
    mkdir -p "$corpus" "$logs"
    TMPDIR=$scratch UBSAN_OPTIONS=print_stacktrace=1 "${launch[@]}" \
        "$top/build-fuzz/tests/fuzz/fuzz-$target" "--write-seeds=$corpus" \
        "-artifact_prefix=$logs/$target-" -close_fd_mask=2 -timeout=60 -reload=0 -print_funcs=0 \
        "$@" "$corpus" &>"$logs/$target.log" || {
        grep -avE '^(#[0-9]+\s|INFO: )' "$logs/$target.log" | cut -c1-200
        echo "fuzz $target: FAILED"
        return 1
    }
    echo "fuzz $target: $(grep -a '^Done ' "$logs/$target.log")"
}

# for_each_fuzzer JOBS FUNCTION TARGET...: runs FUNCTION on each target, that many at a time, and
# sets $fuzz_failures to the number that failed.
for_each_fuzzer() {
    local jobs=$1 function=$2 target pid pids=()
    shift 2
    for target; do
        while (($(jobs -pr | wc -l) >= jobs)); do
            wait -n || true
        done
        "$function" "$target" &
        pids+=($!)
    done
    fuzz_failures=0
    for pid in "${pids[@]}"; do
        wait "$pid" || ((++fuzz_failures))
    done
}
