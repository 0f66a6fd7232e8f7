"""Build the API reference from the docstrings.

python scripts/api_reference.py [FOLDER]
"""

import sys
from pathlib import Path

import pdoc

import prediff

MODULES = (
    "prediff",
    "prediff.pysteps",
    "prediff.verification",
    "prediff.nn",
    *(f"prediff.models.{name}" for name in ("base", "block", "diffusion", "stages")),
    *(f"prediff.diffusion.{name}" for name in ("noise", "sampler")),
    "prediff_autoencoder",
    "prediff_guidance",
)

if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "site")
    # pdoc reads a module's own names, and prediff loads its exports only when they are asked for.
    vars(prediff).update({name: getattr(prediff, name) for name in prediff.__all__})
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*MODULES, output_directory=folder)
    print(f"wrote {folder / 'index.html'}", file=sys.stderr)
