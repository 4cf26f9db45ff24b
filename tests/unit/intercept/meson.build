test('intercept', executable('test-intercept',
  'authority_test.c',
  'connection_test.c',
  'request_test.c',
  'response_test.c',
  'scrubber_test.c',
  'stage.c',
  dependencies: [unit, intercept]))
