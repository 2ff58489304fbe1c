"""Every timing. On an idle machine: python benchmarks/run.py

Install the peers first:
pip install ".[minigrid,onnx,sb3]" navix onnxruntime rllte-core sb3-contrib sbx-rl
"""

import subprocess
import sys
from pathlib import Path

OWN = ("overheads", "interfaces", "sweep")
BESIDE_PEERS = ("tabular", "deep", "jax_peers", "acting", "features", "bonuses", "atari")

for script in OWN + BESIDE_PEERS:
    print(f"\n{script}.py", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py")], check=True)
