import subprocess
import sys
from pathlib import Path


def test_the_gpu_path_runs_on_a_simulated_device(tmp_path):
    folder = Path(__file__).parent
    options = [
        "-q",
        "--tb=short",
        f"--basetemp={tmp_path}",
        "-o",
        f"pythonpath={folder.as_posix()!r}",
    ]
    line = [sys.executable, "-m", "pytest", folder / "on_device.py", *options]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
