arch_tests = {
  'x86_64': files('x86_64/cpuid_test.c', 'x86_64/loader_test.c', 'x86_64/platform_test.c'),
}

test('vmm', executable('test-vmm',
  'memory_test.c',
  arch_tests[host_machine.cpu_family()],
  dependencies: [unit, vmm]))

# Not the library, since the test defines what these would take from the files that need KVM.
test('live-save', executable('test-live-save',
  'live_save_test.c',
  '../../../vmm/memory_chain.c',
  '../../../vmm/memory_writer.c',
  '../../../vmm/shape.c',
  '../../../vmm/snapshot_load.c',
  '../../../vmm/snapshot_save.c',
  dependencies: [unit, devices['block']]))
