"""Make the development environment in .venv, with the extras named as arguments.

Needs nothing but Python itself.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str) -> None:
    """Run the environment's Python in the checkout, and stop if it fails."""
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def prepare(*extras: str) -> None:
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    print("Installing prediff and what it needs into .venv ...", file=sys.stderr)
    run("-m", "pip", "install", "--quiet", "--editable", f".[{','.join(('dev', *extras))}]")


if __name__ == "__main__":
    prepare(*sys.argv[1:])
