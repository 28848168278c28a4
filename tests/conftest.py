import os
import warnings
from pathlib import Path

import pytest

import hepfit


@pytest.fixture(scope="session")
def reference():
    """The folder of public files and their right answers."""
    folder = os.environ.get("HEPFIT_REFERENCE_DATA")
    if not folder:
        pytest.skip("HEPFIT_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Configs keep their histograms in the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def quiet():
    """For tests that are not about hepfit's warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hepfit.HepfitWarning)
        yield


@pytest.fixture(scope="session")
def course(reference):
    """The four-lepton exercise, on the file's own bins."""
    prefix = f"{reference}/higgs_tutorial/Histograms_fake.root:h_m4l_"
    return hepfit.Workspace(
        data=f"{prefix}data_fake",
        signal=f"{prefix}Higgs125_fake",
        background={"zz": f"{prefix}ZZ_fake"},
        window=(119.82, 130.09),
        sidebands=[(150, 400)],
    )
