import itertools

import pytest


@pytest.fixture
def save_file(tmp_path):
    """Saves text or bytes in a new file, and returns its path."""
    numbers = itertools.count()

    def save_content(content, suffix=".csv"):
        path = tmp_path / f"file{next(numbers)}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save_content


@pytest.fixture(params=["one chunk", "chunk per line"])
def _chunk_mode(request, monkeypatch):
    """Runs a test again with one chunk per line, as if the file were large."""
    if request.param == "chunk per line":
        monkeypatch.setattr("privagg.data.files.text.FIRST_CHUNK_CHARACTERS", 1)
        monkeypatch.setattr("privagg.data.files.text.CHUNK_CHARACTERS", 1)
        monkeypatch.setattr("privagg.data.files.delimited._CHUNK_CHARACTERS_PER_COLUMN", 0)
