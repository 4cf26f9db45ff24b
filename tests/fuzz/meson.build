# With -Dfuzz=true and clang, each target is a libFuzzer program. Otherwise it is a library that
# nothing builds, so that the linter knows how to compile it.

# Of the command line, only its parsers: the rest would be built for nothing.
cli_parsers = declare_dependency(
  dependencies: [common, importer],
  link_with: static_library('cli_parsers',
    '../../api/cli/file_list.c',
    '../../api/cli/printable.c',
    '../../api/cli/rule_text.c',
    '../../api/cli/text_file.c',
    '../../api/cli/unpack.c',
    dependencies: [common, importer],
    build_by_default: false))

# As sources, since from a library they would lose to the sanitizer's own connect and sendto.
offline_guest = declare_dependency(sources: [offline, guest_frames])

importer_thread = declare_dependency(
  sources: files('importer_thread.c'),
  link_args: '-Wl,--wrap=jail_start,--wrap=jail_clear',
  dependencies: importer_jobs)

fuzz_targets = {
  'agent': [daemon_rest, importer_thread],
  'audit': daemon_events,
  'balloon': devices['balloon'],
  'block': devices['block'],
  'bucket': daemon_bucket,
  'dialler': [dialler, offline_guest],
  'disk_map': base,
  'dns': [dialler, offline_guest],
  'entry': gateway_protocol,
  'front': front,
  'head': daemon_http,
  'hypervisor': daemon_vm,
  'image': arm_boot,
  'import': [importer, common],
  'intercept': intercept,
  'journal': gateway_protocol,
  'launcher': emulated,
  'layers': vmm,
  'net': devices['net'],
  'export': [daemon_service, importer_thread],
  'queue': virtio,
  'request': daemon_rest,
  'rules': [daemon_rules, cli_parsers],
  'screen': [intercept, declare_dependency(sources: '../unit/intercept/hellos.c')],
  'stack': [stack, offline_guest],
  'transport': devices['rng'],
  'unpack': cli_parsers,
  'vsock': devices['vsock'],
}

if host_machine.cpu_family() == 'x86_64'
  fuzz_targets += {'loader': vmm, 'platform': vmm}
endif

# Only the product's branches guide the search.
unguided = get_option('fuzz') ? ['-fno-sanitize=fuzzer-no-link'] : []
fuzz_helpers = static_library('fuzz-helpers',
  'fuzz.c',
  'guest.c',
  'json_maker.c',
  'tar_maker.c',
  c_args: unguided,
  dependencies: base,
  build_by_default: false)

fuzzers = []
foreach name, needs : fuzz_targets
  fuzzers += build_target('fuzz-' + name, name + '_fuzz.c',
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    c_args: unguided,
    link_args: '-fsanitize=fuzzer',
    link_with: fuzz_helpers,
    dependencies: needs,
    build_by_default: false)
endforeach
alias_target('fuzzers', fuzzers)
