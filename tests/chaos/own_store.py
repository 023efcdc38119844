"""A user's store, as plain as one could be. It hangs for as long as a file `hang` exists."""

import base64
import os
import pickle
import time

from composable_logs import Histogram, Image, Store


class OwnStore(Store):
    kind = "own"
    holds = frozenset({int, float, str, Image, Histogram})

    def lines(self):
        path = self.log_dir / "records.txt"
        return path.read_bytes().split(b"\n")[:-1] if path.exists() else []

    def append(self, records):
        while os.path.exists("hang"):
            time.sleep(0.01)
        data = b"".join(base64.b64encode(pickle.dumps(record)) + b"\n" for record in records)
        with open(self.log_dir / "records.txt", "ab", buffering=0) as file:
            size = file.tell()
            if file.write(data) < len(data):
                file.truncate(size)
                raise OSError("the disk took only a part")

    def sync(self):
        with open(self.log_dir / "records.txt", "ab") as file:
            os.fsync(file.fileno())

    def position(self):
        return {"lines": len(self.lines())}

    def truncate(self, position):
        size = sum(len(line) + 1 for line in self.lines()[: position.get("lines", 0)])
        with open(self.log_dir / "records.txt", "ab") as file:
            file.truncate(size)
            os.fsync(file.fileno())

    def read(self, since=None, until=None):
        ends = (since or {}).get("lines", 0), None if until is None else until.get("lines", 0)
        return (pickle.loads(base64.b64decode(line)) for line in self.lines()[slice(*ends)])
