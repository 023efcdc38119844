import json
import sqlite3
from contextlib import closing

from composable_logs import Record, Store

COLUMNS = "(id INTEGER PRIMARY KEY, scope, axis, step, wall_time, metrics)"


class SqliteLogger(Store):
    kind = "sqlite"

    def run(self, *statements):
        """One transaction. Each statement is its SQL, then its rows of arguments."""
        with closing(sqlite3.connect(self.log_dir / "log.db")) as db, db:
            db.execute(f"CREATE TABLE IF NOT EXISTS records {COLUMNS}")
            db.execute("CREATE TABLE IF NOT EXISTS rewound AS SELECT * FROM records WHERE 0")
            return [row for sql, *args in statements for a in args for row in db.execute(sql, a)]

    def append(self, records):
        rows = [(*record[:4], json.dumps(dict(record.items()))) for record in records]
        self.run(("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)", *rows))

    def position(self):
        return {"rows": self.run(("SELECT coalesce(max(id), 0) FROM records", ()))[0][0]}

    def truncate(self, position):
        tail, keep = "FROM records WHERE id > ?", (position.get("rows", 0),)
        self.run((f"INSERT INTO rewound SELECT * {tail}", keep), (f"DELETE {tail}", keep))

    def read(self, since=None, until=None):
        ends = (since or {}).get("rows", 0), 2**62 if until is None else until.get("rows", 0)
        for _, *moment, text in self.run(("SELECT * FROM records WHERE id > ? AND id <= ?", ends)):
            metrics = json.loads(text)
            yield Record(*moment, tuple(metrics), tuple(metrics.values()))
