test('cli', executable('test-cli',
  'env_file_test.c',
  'printable_test.c',
  'quantity_test.c',
  'unpack_test.c',
  'verb_test.c',
  tar_builder,
  dependencies: [unit, cli]))
