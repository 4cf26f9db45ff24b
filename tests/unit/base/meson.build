test('base', executable('test-base',
  'bitmap_test.c',
  'error_test.c',
  'guest_memory_test.c',
  'layer_test.c',
  'loop_test.c',
  'message_test.c',
  'state_test.c',
  dependencies: [unit]))
