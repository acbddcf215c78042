import pytest

from podgate.agent.own_modules import imported

FILES = {
    "jobs/beside.py": "",
    "jobs/np.py": "",
    "top.py": "import jobs.run, deeper",
    "deeper.py": "import top",
    "lab/__init__.py": "",
    "lab/one.py": "from . import two",
    "lab/two.py": "",
    "lab/sub/three.py": "from ..two import *",
    "src/kit/__init__.py": "",
}


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("import os, beside", "jobs/beside.py"),
        ("\ufeffimport beside\r\n", "jobs/beside.py"),
        ("import os, \\\n  beside", "jobs/beside.py"),
        ("from .beside import score", "jobs/beside.py"),
        ("def f[T](x: T):\n    import beside", "jobs/beside.py"),
        ("try: import kit\nexcept ImportError: pass", "src/kit/__init__.py"),
        ("import os; import top", "deeper.py top.py"),
        ("from lab import (  # (sorted)\n    one as first,\n)", "lab/__init__.py lab/one.py lab/two.py"),
        ("import lab.sub.three", "lab/__init__.py lab/sub/three.py lab/two.py"),
        ("import numpy as np\n# import top\nprint('we import beside')\nimportant = top", ""),
    ],
)
def test_the_checkouts_files_that_a_script_imports_are_found(tmp_path, source, wanted):
    for name, text in {**FILES, "jobs/run.py": source}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())

    assert list(imported(str(tmp_path / "jobs/run.py"), str(tmp_path))) == wanted.split()
