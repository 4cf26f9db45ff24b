test('api', executable('test-api', 'json_test.c', 'unix_socket_test.c', dependencies: [unit, api]))

test('daemon', executable('test-daemon',
  'agent_call_test.c',
  'fields_test.c',
  'store_test.c',
  dependencies: [unit, daemon]))

executable('print-routes', 'print_routes.c', dependencies: daemon)
