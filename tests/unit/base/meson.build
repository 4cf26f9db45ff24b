test('base', executable('test-base',
  'error_test.c',
  dependencies: [unit]))
