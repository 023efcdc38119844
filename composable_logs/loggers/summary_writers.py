"""tensorboardX's writers, for what we do not model. It is imported only when one is asked for."""

import uuid
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

#: Within the backend's directory. TensorBoard follows one event file in each directory, so a
#: second writer's file beside ours would keep it from showing our further records.
DIR_NAME = "extras"


def writer_into(directory: Path) -> Any:
    from tensorboardX import SummaryWriter

    # Without the suffix, two writers that are opened in one second erase each other's file.
    suffix = f".{uuid.uuid4().hex[:12]}"
    return SummaryWriter(str(directory / DIR_NAME), flush_secs=5, filename_suffix=suffix)


def writer_into_nothing() -> Any:
    from tensorboardX import SummaryWriter

    scratch = TemporaryDirectory()  # `add_embedding` writes files, even with no `write_to_disk`
    writer = SummaryWriter(scratch.name, write_to_disk=False)
    writer.scratch = scratch  # removed along with the writer
    return writer
