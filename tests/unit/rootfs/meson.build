test('agent-protocol', executable('test-agent-protocol', 'channel_test.c',
  dependencies: [unit, agent_protocol]))

test('agent', executable('test-agent',
  'modules_test.c',
  'output_log_test.c',
  'serve_test.c',
  'trust_test.c',
  'users_test.c',
  dependencies: [unit, agent]))
