import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.content.text.encoding import decode
from registry.core.parsing import parse_toml
from registry.errors import InputError

WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf8_is_always_utf8(text):
    assert decode(text.encode()) == decode(text.encode("utf-8-sig")) == (text, "utf-8")
    assert decode(text.encode()).warning is None


@given(st.text(st.characters(codec="utf-8")), st.sampled_from(["utf-16", "utf-32"]))
def test_a_byte_order_mark_decides(text, encoding):
    assert decode(f"a{text}".encode(encoding)) == (f"a{text}", encoding)


@given(st.binary())
def test_any_bytes_give_text(data):
    assert len(decode(data).text) <= len(data)


@pytest.mark.parametrize("encoding", WIDE)
@pytest.mark.parametrize("cell", ["a", "café", "привет" * 300, "日本語" * 300], ids=range(4))
def test_wide_encodings_need_no_mark(cell, encoding):
    text = f"id,input\r\n1,{cell}"
    assert decode(text.encode(encoding)) == (text, encoding)


@pytest.mark.parametrize(
    "text", ["café", "„Fuß“ 5 €", "BMW,Citroën", "a,b\n" * 100_000 + "é"], ids=range(4)
)
def test_western_text_is_windows_1252_with_a_warning(text):
    decoded = decode(text.encode("cp1252"))
    assert decoded == (text, "cp1252")
    assert "Windows-1252" in decoded.warning


def test_damaged_utf8_loses_only_the_damaged_byte():
    assert decode("é ".encode() + b"\xe9 " + "ü".encode()) == ("é \ufffd ü", "utf-8")


def test_nuls_cannot_make_a_script_read_as_utf16():
    script = "#!" + "a\0" * 100 + "\necho hidden\n"
    assert decode(script.encode()) == (script, "utf-8")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_the_encoding_of_a_config_file_is_never_guessed(encoding):
    with pytest.raises(InputError) as refusal:
        parse_toml('description = "café"'.encode(encoding), "step.toml", code="bad_step")
    assert refusal.value.code == "bad_step"
    assert "UTF-8" in refusal.value.hint
