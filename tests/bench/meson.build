# The devices' queues against plain io_uring, without KVM. scripts/bench runs it.
executable('bench-queues',
  'native/block.c', 'native/guest.c', 'native/main.c', 'native/net.c', 'native/trial.c',
  'native/vsock.c',
  dependencies: [devices['block'], devices['net'], devices['vsock']])
