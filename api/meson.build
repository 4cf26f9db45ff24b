# What the daemon and the CLI share.
api_needs = [
  base,
  dependency('jansson'),
  dependency('libarchive'),
  dependency('libssl'),
  dependency('nettle'),
]
api = declare_dependency(
  dependencies: api_needs,
  link_with: static_library('api',
    'assets.c', 'json.c', 'packed_image.c', 'tcp_socket.c', 'tls.c', 'unix_socket.c',
    dependencies: api_needs))

specification = files('openapi.yaml')

subdir('emulated')
subdir('daemon')
subdir('cli')
