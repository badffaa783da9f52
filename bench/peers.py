"""The other harnesses, each in an environment of its own under .tools/, with the pins in bench/pins/."""

import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "bench/pins"


@cache
def python_of(peer: str) -> Path:
    home, uv = ROOT / ".tools" / peer, [sys.executable, "-m", "uv", "--quiet"]
    if not home.exists():
        print(f"installing {peer}", file=sys.stderr)
        subprocess.run([*uv, "venv", "--python", sys.executable, home], check=True)
    subprocess.run([*uv, "pip", "sync", "--compile-bytecode", "--python", home, PINS / f"{peer}.txt"], check=True)
    return home / "bin/python"


def versions() -> list[str]:
    """The pin of each peer itself."""
    return [
        line.replace("==", " ")
        for file in sorted(PINS.glob("*.txt"))
        for line in file.read_text().splitlines()
        if line.startswith(f"{file.stem}==")
    ]
