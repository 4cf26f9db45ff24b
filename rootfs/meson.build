subdir('protocol')
subdir('agent')
subdir('import')

custom_target('initramfs',
  output: 'initramfs.cpio',
  command: [find_program('pack_initramfs.py'), agent_program, '@OUTPUT@'],
  install: true, install_dir: private_dir / 'rootfs')
