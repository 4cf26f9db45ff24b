base_needs = [
  dependency('threads'),
]

base = declare_dependency(
  include_directories: top,
  dependencies: base_needs,
  link_with: static_library('base',
    'error.c',
    'io.c',
    'log.c',
    include_directories: top,
    dependencies: base_needs))
