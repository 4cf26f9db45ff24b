# Apart from the rest, since the daemon makes the authority but speaks no TLS.
authority_needs = [base, dependency('libcrypto', version: '>=3.0')]
authority = declare_dependency(
  dependencies: authority_needs,
  link_with: static_library('authority', 'authority.c', 'certificate.c',
    dependencies: authority_needs))
