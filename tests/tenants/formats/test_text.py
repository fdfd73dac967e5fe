import pytest

from tenants.formats.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["a: €5\n", "a: €5\nb: °C\n", "a: ½\nb: ×\n", "coding: cp1252\nname: Zoë\n"])
def test_short_files_that_mislead_an_encoding_detector_are_read_exactly(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("content", ["name: Zoë".encode("utf-16-le"), b"name: \x81\x8d", b"\0"])
def test_content_in_no_supported_encoding_is_refused(content):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        decode(content)
