"""Make the development environment in .venv, with the extras named as arguments.

Needs nothing but Python itself, in the version that .python-version names.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str) -> None:
    """Run the environment's Python in the checkout, and stop if it fails."""
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def _base_python() -> str:
    """A newer Python may lack builds of some libraries, so the named one is taken if present."""
    name = "python" + (ROOT / ".python-version").read_text().strip()
    return shutil.which(name) or sys.executable


def prepare(*extras: str) -> None:
    if not PYTHON.exists():
        subprocess.run([_base_python(), "-m", "venv", ROOT / ".venv"], cwd=ROOT, check=True)
    print("Installing prediff and what it needs into .venv ...", file=sys.stderr)
    run("-m", "pip", "install", "--quiet", "--editable", f".[{','.join(('dev', *extras))}]")


if __name__ == "__main__":
    prepare(*sys.argv[1:])
