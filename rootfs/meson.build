subdir('protocol')
subdir('agent')
subdir('import')

custom_target('initramfs',
  output: 'initramfs.cpio',
  command: [find_program('pack_initramfs.py'), agent_program, '@OUTPUT@'],
  build_by_default: true)
