"""Make the environment and run the demo. Arguments go to `prediff demo`."""

import sys

from environment import prepare, run

prepare()
run("-m", "prediff", "demo", *sys.argv[1:])
