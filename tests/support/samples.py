"""Other producers' real files, which are kept beside the repository and not in it."""

import pytest

from tests.support.processes import ROOT


def samples_folder():
    """Skips the test, or the module that is being imported, where the folder is missing."""
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files are not beside the repository", allow_module_level=True)
    return folder
