import pytest

from podgate.errors import UsageError
from podgate.workspace.text import read_text

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
def test_unicode_is_read_however_it_was_saved(tmp_path, encoding, mark):
    (tmp_path / "a").write_bytes(f"{mark}one\r\nCafé 天\rend".encode(encoding))
    assert read_text(tmp_path / "a", "file") == "one\nCafé 天\nend"


@pytest.mark.parametrize(("word", "encoding"), [("Café", "cp1252"), ("Привет", "cp1251"), ("天気", "cp932")])
def test_a_code_page_is_refused_at_its_line_and_never_guessed(tmp_path, word, encoding):
    (tmp_path / "a").write_bytes(f"one\n{word}".encode(encoding))
    with pytest.raises(UsageError, match="a:2: the text is not UTF-8"):
        read_text(tmp_path / "a", "file")
