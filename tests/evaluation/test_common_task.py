import json
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

from prediff import InputError
from prediff.evaluation.api import evaluate
from prediff.evaluation.common_task.entries import MOST_ATTEMPTS, Queue
from prediff.evaluation.ranking import read_boards

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the referee needs POSIX")
SECRET = "correct horse battery"
STILL = "return np.repeat(context.values[-1:], leads, axis=0)"
SNOOP = """
    import pathlib, sys
    print("SEEN", [sys.argv, dict(os.environ), context.attrs, context.encoding])
    print("FILES", sorted(path.name for path in pathlib.Path().rglob("*") if path.is_file()))
    print("FRAMES", len(context))
    return np.zeros((members, leads, *context.shape[1:]))
"""
ENTRIES = {
    "still": (STILL, "scored", ""),
    "crashes": ("return 1 / 0", "crashed", "line 5: ZeroDivisionError"),
    "hangs": ("time.sleep(1000)", "timed out", "took over 4 s"),
    "wrong shape": ("return context.values", "invalid", "shaped (4, 128, 128)"),
    "two members": ("return np.zeros((2, leads, 128, 128))", "invalid", "has 2 members"),
    "greedy": ("kept = np.ones(40_000_000); time.sleep(1000)", "out of memory", "over 0.3 GB"),
    "dies": ("os.kill(os.getpid(), 11)", "crashed", "Segmentation fault"),
    "<b>snoops</b>'; DROP TABLE entries; --": (SNOOP.strip(), "scored", ""),
}


def function_file(name, body):
    head = "import os, time\nimport numpy as np\n\ndef forecast(context, leads, members, seed):\n"
    Path(name).write_text(f"{head}    {body}\n")
    return name


def test_ten_entries_get_the_right_statuses_and_board(invoke, monkeypatch):
    monkeypatch.setenv("PREDIFF_SECRET_SEED", SECRET)
    for name, (body, *_) in ENTRIES.items():
        invoke("submit", "contest", function_file("entry.py", body), "--name", name)
    invoke("evaluate", "storms-1", "--limit", 1, "--contexts", "-o", "contexts")
    (context,) = Path("contexts").iterdir()
    for name, file in (("halved", context.stem), ("misnamed", "other")):
        Path(name).mkdir()
        np.save(
            f"{name}/{file}.npy", xr.load_dataarray(context, engine="netcdf4").values[[-1] * 6] / 2
        )
        invoke("submit", "contest", name, "--name", name)

    limits = ("--time-limit", 4, "--memory-limit", 0.3)
    printed = invoke("referee", "contest", "--limit", 1, "--members", 3, *limits)
    assert printed == invoke("referee", "contest", "--status")
    expected = ENTRIES | {"halved": ("", "scored", ""), "misnamed": ("", "invalid", "0 forecasts")}
    entries = Queue(Path("contest")).all()
    assert [(e.name, e.status) for e in entries] == [(k, v[1]) for k, v in expected.items()]
    for entry in entries:
        assert expected[entry.name][2] in entry.error
        assert entry.seconds > 0

    (board,) = read_boards(Path("contest/results").glob("*.json"))
    direct = (
        evaluate(
            "storms-1",
            {
                name: lambda context, leads, members, seed, k=k: k * context.values[[-1] * leads]
                for name, k in (("still", 1), (list(ENTRIES)[-1], 0), ("halved", 0.5))
            },
            secret_seed=SECRET,
            limit=1,
        )["crps_plain"]
        .to_series()
        .sort_values()
    )
    assert [entry.name for entry in board.entries] == list(direct.index)
    assert [entry.scores["crps_plain"] for entry in board.entries] == pytest.approx(list(direct))
    page = Path("contest/leaderboard.html").read_text()
    assert page.count("<td>scored</td>") == 3
    assert "<td>hangs</td><td>timed out</td>" in page
    assert "<b>snoops" not in page

    log = Path("contest/results/entry-8.log").read_text()
    assert "FILES ['context.nc', 'entry.py']\nFRAMES 4" in log
    for file in (path for path in Path("contest").rglob("*") if path.is_file()):
        assert SECRET.encode() not in file.read_bytes()
    assert not any(entry.scores["maps"] for entry in board.entries)
    assert "common_task" not in str([p.as_dict(["cmdline"]) for p in psutil.Process().children()])


def test_a_killed_referee_leaves_no_process_and_the_next_carries_on(radar, invoke, tmp_path):
    mark = tmp_path / "pid"
    once = f"""if not os.path.exists({str(mark)!r}):
        os.symlink(f"{{os.getpid()}} {{os.getcwd()}}", {str(mark)!r} + ".link")
        open({str(mark)!r}, "w").close()
        time.sleep(1000)
    {STILL}"""
    invoke("submit", "contest", function_file("a.py", once), "--name", "a", "--task", "rain")
    invoke("submit", "contest", "a.py:forecast", "--name", "b", "--task", "unknown")
    arguments = ("referee", "contest", "--task", f"rain={radar}", "--lead", "30")
    with subprocess.Popen([sys.executable, "-m", "prediff", *arguments]) as referee:
        try:
            while not mark.exists():
                assert referee.poll() is None
                time.sleep(0.1)
            with pytest.raises(InputError, match="another referee"):
                invoke(*arguments)
            pid, folder = str(mark.with_suffix(".link").readlink()).split(maxsplit=1)
            entry = psutil.Process(int(pid))
        finally:
            referee.kill()
    for _ in range(600):
        if ended := has_ended(entry):
            break
        time.sleep(0.1)
    assert (ended, Path(folder).exists()) == (True, False)
    assert [each.status for each in Queue(Path("contest")).all()] == ["running", "queued"]

    invoke(*arguments)
    assert [each.status for each in Queue(Path("contest")).all()] == ["scored", "queued"]
    assert json.loads(Path("contest/results/entry-1.json").read_text())["windows"] == 5


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_entry_that_keeps_killing_the_referee_is_given_up(invoke):
    queue = Queue(Path("contest"))
    queue.submit("fatal", function_file("a.py", STILL), "storms-1")
    for _ in range(MOST_ATTEMPTS):
        assert queue.claim(["storms-1"]).name == "fatal"
        queue.recover()
    assert (queue.claim(["storms-1"]), queue.all()[0].status) == (None, "crashed")
    assert queue.submit("fatal", "a.py", "storms-1").id == 2


def test_entries_that_come_at_once_are_each_queued_once(invoke):
    def submit(name):
        try:
            return Queue(Path("contest")).submit(name, "a.py", "storms-1").name
        except InputError as error:
            return "repeat" if "choose another name" in str(error) else error

    function_file("a.py", STILL)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(submit, "abcdabcd")) == [*"abcd", *["repeat"] * 4]
    assert len(list(Path("contest/entries").iterdir())) == 4


def test_faults_of_the_submitter_are_named_and_leave_nothing(invoke):
    function_file("a.py", STILL)
    Path("theirs").mkdir()
    with closing(sqlite3.connect("theirs/queue.sqlite")) as database:
        database.execute("CREATE TABLE jobs (id)")
    for arguments, message in (
        (("contest", "b.py", "--name", "b"), "no such file"),
        (("contest", "a", "--name", "b"), r"give FILE\.py"),
        (("contest", "theirs", "--name", "b"), r"holds no \.npy or \.nc"),
        (("contest", "a.py", "--name", " "), "printable characters"),
        (("theirs", "a.py", "--name", "a"), "another program's database"),
        (("a.py", "a.py", "--name", "a"), "cannot be written"),
    ):
        with pytest.raises(InputError, match=message):
            invoke("submit", *arguments)
    assert sorted(path.name for path in Path().rglob("*")) == ["a.py", "queue.sqlite", "theirs"]
