"""Copied the Python blocks of a checkout's README and docs/ into the current directory."""

import re
import sys
from pathlib import Path

root = Path(sys.argv[1])
for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    # A fragment reads the checkpoint that the page's first program saved.
    for fragment in re.findall(r"^```py\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        blocks.append(f"import safetensors.torch\n{blocks[0]}\n{fragment}")
    for number, block in enumerate(blocks, 1):
        source = f"# {page.relative_to(root)}\n{block}"
        Path(f"{page.stem.lower()}_{number}.py").write_text(source, encoding="utf-8")
