import pytest

from gpuladder.core.errors import SettingsError
from gpuladder.lanes.ladder import request_for
from tests.support.fakes import BOTH_CLOUDS, settings_for


def settings_error(keep):
    return request_for("issue-156", settings_for(), BOTH_CLOUDS | {"GPULADDER_KEEP_MACHINE": keep}).settings_error


@pytest.mark.parametrize("keep", ["true", "TRUE", " 1 ", "yes"])
def test_keeping_the_machine_forbids_renting(keep):
    assert "is gone" in settings_error(keep)


@pytest.mark.parametrize("keep", ["false", "False", "0", "no", "", " "])
def test_not_keeping_the_machine_forbids_nothing(keep):
    assert settings_error(keep) is None


def test_any_other_word_is_refused_by_name():
    with pytest.raises(SettingsError, match="GPULADDER_KEEP_MACHINE is 'flase'"):
        settings_error("flase")
