import json
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda folder: folder.name)
def release(request):
    """What `write.py` left. A test that fails on it has found a break: mend the code, and never these files."""
    read = {name: json.loads((request.param / f"{name}.json").read_text()) for name in ("expected", "public")}
    return SimpleNamespace(folder=request.param, **read)
