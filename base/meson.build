# Static, because cloche-vm and the agent are. Each program links only the objects it uses.
base_needs = [
  dependency('threads'),
  dependency('liburing', static: true),
  dependency('libxxhash', static: true),
]

# With its loops unrolled, xxHash is 1.6 times as fast as in Debian's static library.
layer_checksums = static_library('layer_checksums', 'layer_checksums.c',
  include_directories: top, override_options: ['optimization=3'])

base = declare_dependency(
  include_directories: top,
  dependencies: base_needs,
  link_with: static_library('base',
    'bitmap.c',
    'buffer.c',
    'checksum.c',
    'confine.c',
    'disk_map.c',
    'error.c',
    'file_reader.c',
    'guest_memory.c',
    'hex.c',
    'io.c',
    'json_size.c',
    'layer.c',
    'layer_map.c',
    'layer_merge.c',
    'log.c',
    'loop.c',
    'message.c',
    'named_lock.c',
    'partial_file.c',
    'pool.c',
    'relay.c',
    'spawn_barrier.c',
    'spelling.c',
    'state.c',
    'text.c',
    'thread.c',
    'utf8.c',
    'tree.c',
    include_directories: top,
    link_whole: layer_checksums,
    dependencies: base_needs))

# With a program's policies, this makes the tool that compiles them. No program links libseccomp.
seccomp_compiler = declare_dependency(
  dependencies: [base, dependency('libseccomp')],
  link_whole: static_library('seccomp_compiler', 'seccomp_compile.c', 'seccomp_rules.c',
    dependencies: [base, dependency('libseccomp')]))

# A library of its own, so that the static programs do not need libcrypto.
sha256_needs = [base, dependency('libcrypto')]
sha256 = declare_dependency(
  dependencies: sha256_needs,
  link_with: static_library('sha256', 'sha256.c', dependencies: sha256_needs))
