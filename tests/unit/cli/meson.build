test('cli', executable('test-cli',
  'printable_test.c',
  'unpack_test.c',
  'verb_test.c',
  tar_builder,
  dependencies: [unit, cli]))
