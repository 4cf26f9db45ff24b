# The Python packages of tests/requirements.txt, in the cache. Source common.sh first.
# shellcheck shell=bash disable=SC2154  # common.sh sets $top and $out

# A virtual environment's scripts name its path, which the cache changes: run them as modules.
install_python_tools() {
    say "Installing the Python packages of tests/requirements.txt"
    /usr/bin/python3 -m venv "$out"
    "$out/bin/python" -m pip install --quiet --requirement "$top/tests/requirements.txt"
}

python_tools() {
    cached "python-tools-$(digest <"$top/tests/requirements.txt")" install_python_tools
}
