# One Check program per component, linked against that component alone. None needs KVM.
unit = declare_dependency(
  dependencies: [base, dependency('check')],
  sources: files('unit.c'))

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
