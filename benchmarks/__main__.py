import argparse
import importlib
import os
import platform
import sys

PARTS = ("writing", "calls", "reading", "scaling", "services", "sweep", "viewer", "across_tasks")
PARTS += ("bucket",)

parser = argparse.ArgumentParser(description="Print each benchmark's table, in Markdown.")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
parts = parser.parse_args().parts or PARTS
if unknown := set(parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
del sys.argv[1:]  # a part may have options of its own
print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
for part in parts:
    print(f"\n## {part}\n", flush=True)
    importlib.import_module(f"benchmarks.{part}").main()
