import sys

import pytest

from privagg.atomic import replace_atomically


def test_failed_write_keeps_old_file_and_removes_temp_file(tmp_path):
    path = tmp_path / "a.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt, match="interrupted"), replace_atomically(path) as temp_path:  # noqa: PT012
        temp_path.write_text("half")
        raise KeyboardInterrupt("interrupted")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("a.json", "old")]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_temp_file_is_in_parent_directory_and_permissions_are_preserved(tmp_path):
    plain, path = tmp_path / "plain", tmp_path / "a.json"
    plain.touch()
    for mode in (plain.stat().st_mode, 0o100600):
        with replace_atomically(path) as temp_path:
            assert temp_path.parent == tmp_path
        assert path.stat().st_mode == mode
        path.chmod(0o600)
