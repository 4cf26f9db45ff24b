agent_protocol = declare_dependency(
  dependencies: [base],
  link_with: static_library('agent-protocol', 'channel.c', dependencies: [base]))
