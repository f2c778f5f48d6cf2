"""Models kept as C or C++ arrays."""

import numpy as np
import pytest

import npusim
from npusim.formats.container import model_bytes
from tests.formats.containers import c_source

MODEL = b"COP1" + bytes(range(256))  # enough to be recognised

FORMS = {
    "xxd": c_source(MODEL) + "unsigned int model_len = 260;\n",
    "upper case": c_source(MODEL, spell="0X{:X}U".format),
    "decimal": c_source(MODEL, spell="{:3}".format),
    "octal": c_source(MODEL, spell="0{:o}".format),
    "signed": c_source(np.frombuffer(MODEL, "i1"), spell=str, declaration="const int8_t {}[260] ="),
    "words": c_source(np.frombuffer(MODEL, "<u4"), spell=hex, declaration="static const uint32_t {}[] ="),
    "std::array": c_source(MODEL, declaration="constexpr std::array<uint8_t, 260> {}"),
    "attributes": c_source(
        MODEL,
        declaration="namespace arm {{\n[[maybe_unused]] alignas(16) static const uint8_t {}[SIZE]\n"
        '__attribute__((section("nn//model"), aligned(16))) MODEL_ATTRIBUTE =\n',
    )
    + "}",
    "comments": "// don't { 1, 2 };\n/* old[] = { 0x43, 0x4f, 0x50, 0x31 }; © */\n"
    + c_source(MODEL).replace(",\n", ", /* 0x99, */ // 7 }\n").replace("\n}", ",\n}"),
    "macro": "#define LENGTH ((uint32_t)260)\n" + c_source(MODEL),
    "windows": "\ufeff" + c_source(MODEL).replace("\n", "\r\n"),
    "directives": "#define LENGTH ((uint32_t)260)\n#ifdef __ICCARM__\nconst u8 model[] = {\n#else\n"
    + c_source(MODEL, declaration="ALIGNED const u8 {}[] =").replace("{", "{\n#endif"),
    "continued lines": c_source(MODEL).replace("\n", " \\\r\n"),
    "casts": c_source(MODEL, spell="(unsigned char) 0x{:x}".format),
    "ints": c_source(np.frombuffer(MODEL, "<u4"), spell=hex, declaration="const unsigned int {}[] ="),
    "longs": c_source(np.frombuffer(MODEL, "<u4"), spell=hex, declaration="const unsigned long {}[] ="),
    "u32": c_source(np.frombuffer(MODEL, "<u4"), spell=hex, declaration="const u32 {}[65] ="),
    "to be included": "/* generated */\n" + ",\n".join(map(hex, MODEL)) + ",\n",
    "beside others": c_source(b"input", "sample") + c_source(MODEL) + "float scales[] = {0.5f, 1.0f};",
}


@pytest.mark.parametrize("form", FORMS)
def test_firmware_spellings_give_the_same_bytes(write, form):
    assert model_bytes(write(FORMS[form])) == MODEL


def test_an_array_may_hold_a_compiled_or_a_source_model(subject, write):
    for data in (subject.build().model, subject.source.read_bytes()):
        subject.assert_computed_by(npusim.load(write(c_source(data)), "ethos-u55-128"))


def test_several_models_are_named_and_can_be_picked(write):
    path = write(c_source(b"COP1", "small") + c_source(MODEL, "large"))
    with pytest.raises(npusim.UsageError, match=r"small \(line 1\), large \(line 4\)"):
        model_bytes(path)
    assert (model_bytes(path, "large"), model_bytes(path, "1")) == (MODEL, b"COP1")
    with pytest.raises(npusim.UsageError, match="no array 'medium'"):
        model_bytes(path, "medium")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (c_source(MODEL)[:-50], "no whole array"),
        (c_source(b"input", "sample"), r"no array holds the model; it has sample \(line 1\)"),
        (c_source(MODEL).replace("0x10", "0x100"), "'0x100', which is not an integer of 8 bits"),
        (c_source(MODEL).replace("0x10", "SIXTEEN"), "'SIXTEEN'"),
        (c_source(MODEL).replace("0x10,", "\n#if NEW\n0x10,\n#endif\n"), "'#'"),
    ],
)
def test_bad_source_is_refused(write, text, message):
    with pytest.raises(npusim.FormatError, match=message):
        model_bytes(write(text))


def test_elements_that_are_left_out_are_zeros(write):
    assert model_bytes(write(c_source(MODEL, declaration="const char {}[300] ="))) == MODEL + bytes(40)
