"""Printed names/python.json. The test reads a package's names with the same function."""

import json

import shoal
from test_compatibility_names import public_names

lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in public_names(shoal).items()]
print("{\n" + ",\n".join(lines) + "\n}")
