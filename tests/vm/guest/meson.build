# A program that the tests copy into guests.
executable('probe', 'probe.c', 'sockets.c', 'stamps.c', 'workers.c',
  c_args: meson.get_compiler('c').get_supported_arguments('-mavx2'),
  dependencies: dependency('threads'),
  include_directories: top,
  link_args: static_link_args)

# Another first process, which the tests pack as an initrd.
executable('liar', 'liar.c',
  dependencies: agent_protocol,
  link_args: static_link_args + ['-s'])
