# One Check program per component, linked against that component alone. None needs KVM.
unit = declare_dependency(
  dependencies: [base, dependency('check')],
  sources: files('unit.c'))

# For the suites that run again as if the host had arm64's larger pages.
large_pages = declare_dependency(
  sources: files('pages.c'),
  link_args: '-Wl,--wrap=sysconf,--wrap=mmap64,--wrap=madvise,--wrap=mincore')

tar_builder = files('tar_builder.c')

subdir('base')
subdir('devices')
subdir('vmm')
subdir('emulated')
subdir('rootfs')
subdir('api')
subdir('import')
subdir('cli')
subdir('intercept')
subdir('gateway')
