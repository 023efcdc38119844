import argparse
import os
import platform
import subprocess
import sys

PARTS = ("writing", "calls", "opening", "pace", "reading", "scaling", "services", "sweep")
PARTS += ("viewer", "across_tasks", "bucket")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print each benchmark's table, in Markdown.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        # A process of its own, so that no part pays for what another has imported or left running.
        start = f"from benchmarks.{part} import main; main()"
        subprocess.run([sys.executable, "-c", start], check=True)
