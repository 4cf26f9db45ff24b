test('import', executable('test-import',
  'ext4_test.c',
  'fixture.c',
  'formats_test.c',
  'layers_test.c',
  'limits_test.c',
  tar_builder,
  dependencies: [unit, importer]))
