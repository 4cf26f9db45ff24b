subdir('intercept')
