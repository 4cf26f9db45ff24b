doc_dir = get_option('datadir') / 'doc/cloche'
install_data('../CHANGELOG.md', '../CONTRIBUTING.md', '../LICENSE', '../README.md',
  install_dir: doc_dir)
install_data(specification, install_dir: doc_dir / 'api')
install_subdir('../docs', install_dir: doc_dir)
install_subdir('../examples', install_dir: doc_dir, exclude_directories: '__pycache__')

meson.add_install_script('install', meson.project_version(),
  get_option('prefix') / get_option('bindir'),
  get_option('prefix') / private_dir,
  get_option('prefix') / get_option('datadir'),
  get_option('prefix') / get_option('mandir'))
