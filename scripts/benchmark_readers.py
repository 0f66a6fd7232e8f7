"""CPU time of `open_radar` on one file of each format, against its library alone.

The library's side opens the file, reads the image and converts it to mm/h with NaN for no
coverage, with every constant typed in. It finds no time, grid or projection.

    python scripts/benchmark_readers.py FOLDER_OF_FORMATS
"""

import sys
import time
from functools import partial
from pathlib import Path

import gribberish
import h5py
import numpy as np
import rasterio
import wradlib.io
import xarray as xr

import prediff
from prediff.data.archive import open_archive
from prediff.io import readers


def from_dbz(dbz):
    return (10 ** (dbz / 10) / 200) ** (1 / 1.6)


def netcdf(path):
    with xr.open_dataset(path) as dataset:
        return dataset["precipitation"].values * 6


def hdf5(path, image, convert, missing):
    with h5py.File(path) as file:
        codes = file[image][:]
    return np.where(codes == missing, np.nan, convert(codes))


def radolan(path):
    amounts = wradlib.io.read_radolan_composite(str(path))[0]
    return np.where(amounts == -9999, np.nan, amounts * 12)


def grib(path):
    rates = gribberish.parse_grib_array(path.read_bytes(), 0).reshape(3500, 7000)
    return np.where(rates == -3, np.nan, rates)


def geotiff(path):
    with rasterio.open(path) as image:
        codes = image.read(1)
    return np.where(codes == 255, np.nan, np.where(codes == 0, 0, from_dbz(codes / 2 - 32)))


odim = partial(hdf5, image="dataset1/data1/data")
LIBRARIES = {
    "bom": netcdf,
    "knmi": partial(hdf5, image="image1/image_data", convert=lambda v: v * 0.12, missing=65535),
    "dwd-odim-ry": partial(odim, convert=lambda v: v * 0.01, missing=65535),
    "odim-opera-2018": partial(odim, convert=lambda v: np.maximum(v, 0), missing=-9999000),
    "odim-cirrus": partial(odim, convert=from_dbz, missing=-9999000),
    "dwd-radolan-yw": radolan,
    "mrms": grib,
    "fmi-geotiff": geotiff,
}


def milliseconds(function, repeats=7):
    times = []
    for _ in range(repeats):
        readers._recent_sources.cache_clear()  # Each file is to be seen for the first time.
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main(folder):
    print("| Files | Library alone, ms | prediff, ms | Ratio |\n|---|---|---|---|")
    for name, library in LIBRARIES.items():
        path = max((folder / name).iterdir())
        repeats = 3 if path.stat().st_size > 1e6 else 15
        theirs, ours = (
            milliseconds(partial(read, path), repeats) for read in (library, prediff.open_radar)
        )
        print(f"| {name} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} |")
    (series,) = open_archive(folder / "bom")
    crop = partial(series.read, range(4), (slice(100, 228), slice(100, 228)))
    print(f"\n128 by 128 pixels of four NetCDF files, for training: {milliseconds(crop):.1f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
