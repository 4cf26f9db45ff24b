# Apart from the rest, since the daemon makes the authority but speaks no TLS.
authority_needs = [base, dependency('libcrypto', version: '>=3.0')]
authority = declare_dependency(
  dependencies: authority_needs,
  link_with: static_library('authority', 'authority.c', 'certificate.c',
    dependencies: authority_needs))

intercept_needs = [
  authority,
  dependency('jansson'),
  dependency('libssl'),
  compiler.find_library('http_parser', has_headers: 'http_parser.h'),
]
intercept = declare_dependency(
  dependencies: intercept_needs,
  link_with: static_library('intercept',
    'conversation.c',
    'encodings.c',
    'http.c',
    'intercept.c',
    'pump.c',
    'request.c',
    'response.c',
    'roots.c',
    'scope.c',
    'scrubber.c',
    'tls.c',
    'websocket.c',
    dependencies: intercept_needs))
