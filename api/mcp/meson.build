mcp = declare_dependency(
  dependencies: client,
  link_with: static_library(
    'mcp',
    'file_tools.c',
    'network.c',
    'replace.c',
    'request_ids.c',
    'run_tool.c',
    'sandbox.c',
    'server.c',
    'tools.c',
    dependencies: client))
