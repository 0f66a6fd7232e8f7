import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from prediff import InputError
from prediff.products.outlook import describe_outlook, place_outlook


def test_chances_totals_and_times_worked_by_hand(stream_of):
    # The western half of the place gets these rates for 10 minutes each, and the rest stays dry.
    rates = [[12, 12, 0, 0, 0, 0], [0, 0, 12, 0, 0, 0], [0, 0, 12, 0, 36, 0], [0, 0, 0, 0, 0, 0]]
    members = np.reshape(rates, (4, 6, 1, 1)) * (np.arange(50) < 35)
    places = {
        "basin": (30_000, 10_000, 40_000, 20_000),
        "dry": (45_000, 9000),
        "gap": (900, 39_000),
    }
    table = place_outlook(stream_of(members).to_dataset(), places, amounts=[2, 5])
    basin, dry, gap = (table[table["place"] == name] for name in places)
    assert list(basin["probability"]) == [0.5, 0]  # of means of 2, 1, 4 and 0 mm
    assert list(basin["probability_anywhere"]) == [0.75, 0.25]
    row = basin.iloc[0]
    assert (row["total_q50_mm"], row["rain_probability"]) == (1.5, 0.75)
    times = [f"{row[name]:%H:%M}" for name in ("earliest_start", "likely_start", "likely_stop")]
    assert times == ["12:40", "13:00", "13:10"]
    assert list(dry["probability"]) == [0, 0]
    assert dry["earliest_start"].isna().all()
    assert gap[["probability", "probability_anywhere", "total_q50_mm"]].isna().all(axis=None)
    lines = describe_outlook(table).splitlines()
    assert " ".join(lines[3].split()) == (
        "basin 50% (75%) 0% (25%) 0.3 1.5 3.4 likely from 13:00 to 13:10"
    )
    assert lines[5].endswith("no radar coverage")
    edge = place_outlook(stream_of(0 * members).to_dataset(), {"edge": (900, 9000)}, amounts=[2])
    assert describe_outlook(edge).splitlines()[3].split()[:2] == ["edge", "0%+"]


def test_the_command_prints_and_writes_csv_and_geojson(run, folder, forecast):
    Path("towns.csv").write_text("Ort;Lat;Lon\nKöln;52,1;5,5\nFar;10;10\n", encoding="cp1252")
    line = "outlook", folder / "forecast.nc", "--places", "towns.csv", "--name-property", "ort"
    for output in ["o.csv", "o.geojson"] * 2:
        assert "Köln" in run(*line, "--amount", 0.5, "-o", output)
    totals = forecast["precip_intensity"].sel(x=34_500, y=11_500).sum("time") / 6
    expected = float((totals >= 0.5).mean())
    assert expected > 0
    table = pd.read_csv("o.csv")
    assert list(table.iloc[0, :3]) == ["Köln", 0.5, expected]
    town, far = json.loads(Path("o.geojson").read_bytes())["features"]
    assert town["geometry"] == {"type": "Point", "coordinates": [5.5, 52.1]}
    assert town["properties"]["probability_0.5mm"] == expected
    assert far["properties"]["probability_0.5mm"] is None


def test_a_scenario_has_no_outlook(run, folder):
    with pytest.raises(InputError, match=r"scenario\.nc: is a scenario"):
        run("outlook", folder / "scenario.nc", "--point", "9000,9000")
