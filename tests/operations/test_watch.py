import resource
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import prediff
from prediff import InputError
from prediff.operations import watcher as watcher_module
from prediff.operations.watcher import Watcher, WatchSettings


class Site:
    """A feed with a frame every 10 minutes from 12:00, and the folder of a watcher."""

    def __init__(self, folder):
        self.radar, self.live = folder / "radar", folder / "live"
        self.radar.mkdir()
        self.storm = prediff.simulate_storm(
            1, shape=(32, 40), frames=10, step_minutes=10, wind_kmh=(6, 0), wet_share=0.7
        )
        self.deliver(0, 1, 2, 3)

    def file(self, number):
        return self.radar / f"r_20000101{12 + number // 6}{number % 6}0.nc"

    def deliver(self, *numbers):
        for number in numbers:
            self.storm[[number]].to_netcdf(self.file(number))

    def watcher(self, **settings):
        settings = WatchSettings(**{"lead": 20} | settings)
        return Watcher(prediff.load_forecaster("persistence"), [self.radar], self.live, settings)

    def starts(self):
        return [path.stem[-4:] for path in sorted(self.live.glob("forecast_*.nc"))]

    def scored(self):
        rows = pd.read_csv(self.live / "scores.csv")[::2]
        return [(row.start[11:16], row.lead_minutes) for row in rows.itertuples()]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def no_viewer(monkeypatch):
    """It takes most of a cycle's time."""
    monkeypatch.setattr(watcher_module, "plot_viewer", lambda *arguments, **options: None)


def test_each_frame_brings_a_forecast_an_outlook_a_viewer_and_scores(site):
    site.live = site.radar  # Its own outputs are not taken for radar.
    watcher = site.watcher(places={"town": (20_500, 10_500)})
    watcher.cycle()
    viewer = (site.live / "latest.html").read_bytes()
    site.deliver(4)
    watcher.cycle()
    assert (watcher.faults, site.starts()) == ([], ["1230", "1240"])
    assert (site.live / "latest.html").read_bytes() != viewer
    outlook = pd.read_csv(site.live / "outlook.csv").iloc[0]
    assert outlook["issue_time"] == "2000-01-01T12:40:00Z"
    rate = site.storm[4].sel(x=20_500, y=10_500).item()
    assert outlook["total_q50_mm"] == pytest.approx(rate / 3, abs=0.01)
    scores = pd.read_csv(site.live / "scores.csv")
    assert list(scores["time"]) == ["2000-01-01T12:40:00Z"] * 2
    np.testing.assert_allclose(scores["crps"], abs(site.storm[4] - site.storm[3]).mean(), atol=0.01)
    assert scores.drop(columns=["spread_error", "coverage_90"]).notna().all(axis=None)


@pytest.mark.usefixtures("no_viewer")
def test_half_written_damaged_late_and_missing_files(site):
    watcher = site.watcher()
    watcher.cycle()
    site.deliver(4)
    whole = site.file(4).read_bytes()
    site.file(4).write_bytes(whole[: len(whole) // 2])
    watcher.cycle()
    assert site.starts() == ["1230"]
    site.file(4).write_bytes(whole)
    watcher.cycle()
    site.file(5).write_text("<html>Not found</html>")
    site.deliver(7)
    watcher.cycle()
    assert site.starts() == ["1230", "1240", "1310"]
    site.deliver(6)
    watcher.cycle()
    assert (watcher.faults, site.starts()) == ([], ["1230", "1240", "1300", "1310"])
    newest = xr.load_dataset(site.live / "forecast_20000101T1310.nc")
    assert newest.attrs["missing_context_times"] == "2000-01-01T12:50:00"
    assert site.scored() == [("12:30", 10), ("12:40", 20), ("13:00", 10)]


@pytest.mark.usefixtures("no_viewer")
def test_a_frame_stamped_in_the_future_does_not_block_the_feed(site):
    wrong = site.storm[:1].assign_coords(time=[np.datetime64("2200-01-01T00:00", "s")])
    wrong.to_netcdf(site.radar / "r_220001010000.nc")
    site.watcher().cycle()
    assert site.starts() == ["1230"]


@pytest.mark.usefixtures("no_viewer")
def test_a_restart_repeats_nothing_and_only_own_forecasts_are_removed(site):
    foreign = [site.live / f"forecast_19990101T000{n}.nc" for n in range(2)]
    prediff.load_forecaster("persistence").stream(site.storm[:4]).save(foreign[0])
    foreign[1].write_text("notes")
    for number in (3, 4, 5):
        site.deliver(number)
        site.watcher(keep=2).cycle()
    newest = site.live / "forecast_20000101T1250.nc"
    written = newest.stat().st_ino
    with (site.live / "scores.csv").open("a") as log:
        log.write("2000-01-01T12:40:00Z,2")  # as a power cut leaves it
    site.watcher(keep=2).cycle()
    assert (newest.stat().st_ino, site.starts()) == (written, ["0000", "0001", "1240", "1250"])
    site.deliver(6)
    site.watcher(keep=2).cycle()
    assert site.scored() == [
        *[("12:30", 10), ("12:30", 20), ("12:40", 10), ("12:40", 20), ("12:50", 10)]
    ]


@pytest.mark.usefixtures("no_viewer")
def test_it_outlives_a_full_disk(site):
    watcher = site.watcher()
    watcher.cycle()
    site.deliver(4)
    watcher.cycle()
    site.deliver(5)
    before, limits = (
        (site.live / "scores.csv").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 30, limits[1]))
    try:
        watcher.cycle()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ["cannot be written" in fault for fault in watcher.faults] == [True, True]
    assert (site.live / "scores.csv").read_bytes() == before
    assert len(list(site.live.iterdir())) == 3
    watcher.cycle()
    assert (site.starts()[-1], site.scored()[1:]) == ("1250", [("12:30", 20), ("12:40", 10)])


@pytest.mark.usefixtures("no_viewer")
def test_it_says_once_when_the_feed_stalls_and_resumes(site, caplog, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 60 * minutes)
    minutes = 0
    monkeypatch.setattr(watcher_module, "time", clock)
    watcher = site.watcher()
    for minutes, warnings in ((0, 0), (29, 0), (31, 1), (50, 1)):  # noqa: B007
        watcher.cycle()
        assert caplog.text.count("stalled; no frame after that of 2000-01-01T12:30") == warnings
    site.deliver(4)
    watcher.cycle()
    assert "resumed" in caplog.text


@pytest.mark.usefixtures("no_viewer")
@pytest.mark.parametrize("late", [[38] * 7, [0, 50, -40, 70, 0, -50, 80]])
def test_stamps_off_the_minute_are_scored_once_each(site, late):
    site.storm = site.storm[:7]
    site.storm["time"] = site.storm.time + np.array(late, "timedelta64[s]")
    site.deliver(0, 1, 2)
    watcher = site.watcher()
    for number in (3, 4, 5, 6):
        site.deliver(number)
        watcher.cycle()
    site.watcher().cycle()
    rows = pd.read_csv(site.live / "scores.csv")[::2].sort_values(["start", "lead_minutes"])
    pairs = [(3, 4), (3, 5), (4, 5), (4, 6), (5, 6)]
    errors = [abs(site.storm[a] - site.storm[b]).mean() for a, b in pairs]
    np.testing.assert_allclose(rows["mae"], errors, atol=0.01)


@pytest.mark.usefixtures("no_viewer")
def test_an_outage_gets_no_forecast_and_no_score(site):
    site.storm = prediff.simulate_storm(1, shape=(64, 80), frames=10, step_minutes=10)
    site.storm[4:] = 0
    site.deliver(0, 1, 2)
    watcher = site.watcher(lead=60)
    for number in range(3, 10):
        site.deliver(number)
        watcher.cycle()
    assert ["the radar is out" in fault for fault in watcher.faults] == [True]
    assert [path.name for path in site.live.iterdir()] == ["forecast_20000101T1230.nc"]


def test_wrong_settings_and_foreign_files_are_refused_at_once(site):
    with pytest.raises(InputError, match="members must be"):
        site.watcher(members=0)
    site.live.mkdir()
    (site.live / "scores.csv").write_text("team,goals")
    with pytest.raises(InputError, match=r"scores\.csv: exists"):
        site.watcher()


def test_the_command_answers_a_new_file_and_stops_on_sigterm(site):
    options = "--model", "persistence", "--lead", "10", "--poll", "1000"
    line = [sys.executable, "-m", "prediff", "watch", site.radar, "-o", site.live, *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("T1230.nc" in message for message in process.stderr)
            with pytest.raises(InputError, match="another prediff watch is writing here"):
                site.watcher().run()
            site.deliver(4)
            assert any("T1240.nc" in message for message in process.stderr)
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == ("stopped\n", 0)
    assert not list(site.live.glob(".prediff-writing-*"))
