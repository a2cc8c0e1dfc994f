import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from cidet.runtime.caches import temporary_cache

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


# `make test` leaves these out, and `.ci/run` adds them. They train, or start clusters and browsers.
SLOW = (
    *("cli/", "hearing/test_speech", "models/test_vtr_controls", "saliency/test_planted"),
    *("study/survey/test_browser", "study/survey/test_firefox", "study/survey/test_online"),
    *("study/survey/test_durability", "transforms/test_cuda.py"),
)
QUICK_COMMANDS = ("cli/test_bad_input", "cli/test_evaluate", "cli/test_stored", "cli/test_train")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(SLOW) and not name.startswith(QUICK_COMMANDS):
            item.add_marker("slow")


def pytest_collection_finish():
    """The collector would scan the millions of objects of torch and its like again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def own_temporary_folder(tmp_path_factory):
    """Cached clips neither come from an earlier run of the tests nor outlast this one."""
    tmp_path_factory.getbasetemp()  # which stays where pytest keeps it
    folder = Path(tempfile.mkdtemp(prefix="cidet-tests-"))
    folder.chmod(0o1777)  # like /tmp, since munge wants its socket within everyone's reach
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(folder))
        patch.setattr(tempfile, "tempdir", str(folder))
        yield
        shutil.rmtree(temporary_cache("clips"), ignore_errors=True)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference outputs and real corpus files, which the project may not hold."""
    folder = os.environ.get("CIDET_TEST_DATA")
    if not folder:
        pytest.skip("CIDET_TEST_DATA does not name the folder of reference data")
    return Path(folder).resolve()
