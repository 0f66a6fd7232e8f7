"""Time and memory of `prediff nowcast` on large grids, and how well tiles agree with the whole.

python scripts/benchmark_size.py [LARGE_RADAR_FOLDER]

Apart from that folder, the storms are simulated. 1620x1620 is ten times the area of 512x512.
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmark_speed import run_command

import prediff


def report(label: str, source: Path, output: Path, members: int) -> None:
    started = time.perf_counter()
    gigabytes = run_command("nowcast", source, "-o", output, "--members", members)
    print(
        f"{label}, {members} members: {time.perf_counter() - started:.1f} s, {gigabytes:.2f} GB",
        flush=True,
    )


with tempfile.TemporaryDirectory() as folder:
    source, output = Path(folder, "radar.nc"), Path(folder, "forecast.nc")
    for argument in sys.argv[1:]:
        report(Path(argument).name, Path(argument), output, 10)
    for side, counts in ((512, [10]), (1620, [2, 10, 40])):
        radar = prediff.simulate_storm(shape=(side, side), frames=4)
        radar.to_netcdf(source)
        for members in counts:
            report(f"{side}x{side}", source, output, members)
    radar[:, :, side // 4 :] = 0
    radar.to_netcdf(source)
    report(f"{side}x{side}, rain in the western quarter", source, output, 10)

radar = prediff.simulate_storm(shape=(768, 768), frames=4)
whole, tiled = (
    prediff.Nowcaster.from_pretrained(tile_pixels=pixels).forecast(radar, 6)["precip_intensity"]
    for pixels in (None, 384)
)
difference = float(abs(tiled - whole).mean() / whole.mean())
print(f"four tiles against one: mean absolute difference {difference:.2%} of the mean rain")
spread, tiled_spread = (rain[..., 382:386].std("realization").mean() for rain in (whole, tiled))
print(f"spread along the seam: {float(tiled_spread / spread):.3f} of the untiled")
