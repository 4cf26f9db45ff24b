arch_tests = {
  'x86_64': files('x86_64/cpuid_test.c', 'x86_64/loader_test.c', 'x86_64/platform_test.c'),
}

test('vmm', executable('test-vmm',
  'memory_test.c',
  arch_tests[host_machine.cpu_family()],
  dependencies: [unit, vmm]))
