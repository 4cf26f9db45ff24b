# A program that the tests copy into guests.
executable('probe', 'probe.c', 'sockets.c', 'stamps.c', 'workers.c',
  c_args: meson.get_compiler('c').get_supported_arguments('-mavx2'),
  dependencies: dependency('threads'),
  include_directories: top,
  link_args: static_link_args)
