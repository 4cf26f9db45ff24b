# A program that the tests and the benchmark copy into guests. Only the vector workers need AVX2.
# It has a fixed address, so that an emulated host need not translate it again for each run.
executable('probe', 'load.c', 'outbound.c', 'probe.c', 'sockets.c', 'stamps.c',
  link_with: static_library('workers', 'workers.c',
    c_args: meson.get_compiler('c').get_supported_arguments('-mavx2'),
    include_directories: [top, host_machine.cpu_family()]),
  dependencies: dependency('threads'),
  include_directories: top,
  pie: sanitized,
  link_args: sanitized ? [] : ['-static'])

# Another first process, which the tests pack as an initrd.
executable('liar', 'liar.c',
  dependencies: agent_protocol,
  link_args: static_link_args + ['-s'])
