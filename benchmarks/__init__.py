"""The benchmarks behind `docs/performance.md`. Run them with `make bench`."""

import os

# Before any peer is imported: none may report anything, or find the user's token.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_TOKEN_PATH=os.devnull)
for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
    os.environ.pop(name, None)
