"""Every timing. On an idle machine: python benchmarks/run.py

Install the peers first: pip install ".[minigrid,sb3]" rllte-core
"""

import subprocess
import sys
from pathlib import Path

for script in ("overheads", "interfaces", "tabular", "sweep", "deep", "acting", "bonuses", "atari"):
    print(f"\n{script}.py", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py")], check=True)
