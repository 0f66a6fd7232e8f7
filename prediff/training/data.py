"""The training and validation data that a config asks for."""

import logging
from datetime import date

from prediff.data.archive import Split, open_archive, split_by_date
from prediff.data.sevir.archive import SevirArchive
from prediff.errors import InputError
from prediff.io.readers.files import Paths, existing_paths
from prediff.models.stages import DataConfig

logger = logging.getLogger(__name__)


def open_splits(
    data: DataConfig, paths: Paths, context_frames: int
) -> tuple[Split, Split, list[date]]:
    """Training and validation runs, and the dates held out. SEVIR has its published split."""
    held_out = list[date]()
    if data.protocol == "radar":
        training, validation, held_out = split_by_date(
            open_archive(paths, data.units, data.variable),
            context_frames,
            data.validation_dates,
            data.validation_share,
        )
    else:
        roots = existing_paths(paths)
        training, validation = (
            Split.balanced(
                [run for root in roots for run in SevirArchive(root, data.protocol, split).runs()]
            )
            for split in ("train", "validation")
        )
        if not training.runs:
            raise InputError(f"{roots[0]}: holds no events of SEVIR's training split")
    if not validation.runs:
        logger.warning("no dates are held out, so there is no validation loss")
    elif held_out:
        logger.info("validating on %s", ", ".join(map(str, held_out)))
    return training, validation, held_out
