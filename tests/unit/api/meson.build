executable('print-routes', 'print_routes.c', dependencies: daemon)
