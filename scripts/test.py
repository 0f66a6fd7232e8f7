"""Make the environment and run the tests. Arguments go to pytest."""

import sys

from environment import prepare, run

prepare()
run("-m", "pytest", *sys.argv[1:])
