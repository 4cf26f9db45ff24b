xterm_dir = meson.current_build_dir() / 'xterm'
run_command(files('../../../scripts/fetch-xterm'), xterm_dir, check: true)

# The front can open no file, so the console's are compiled into it.
console_files = custom_target('console_files',
  input: files(
    'actions.js',
    'api.js',
    'approvals.js',
    'collection.js',
    'console.css',
    'dom.js',
    'icon.svg',
    'index.html',
    'main.js',
    'network.js',
    'session.js',
    'snapshots.js',
    'terminal.js',
    'text.js',
    'usage.js',
    'vm.js',
    'vms.js',
  ),
  output: 'console_files.c',
  command: [find_program('embed.py'), '@OUTPUT@', '@INPUT@',
    xterm_dir / 'xterm.js', xterm_dir / 'xterm.css', xterm_dir / 'xterm-addon-fit.js'],
  depend_files: files('../../../scripts/fetch-xterm'))
