test('emulated', executable('test-emulated',
  'plan_test.c',
  'probe_test.c',
  'tunnel_test.c',
  dependencies: [unit, emulated]))
