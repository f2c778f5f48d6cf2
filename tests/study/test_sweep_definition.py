import pytest

from npusim import FormatError, UsageError
from npusim.study.sweep import Goal, Study, read_study
from tests.support.paths import ROOT


@pytest.mark.parametrize(
    ("key", "values", "spelling", "expected"),
    [
        ("EXT.read_latency", "1, 2,2,", "ext.read_latency", [1, 2]),
        ("ext.bandwidth", "0.1:0.3:0.1,1.0", "ext.bandwidth", [0.1, 0.2, 0.3, 1]),
        ("clock_mhz", range(100, 201, 100), "clock_mhz", [100, 200]),
        ("npu", "Ethos-U65-*", "npu", ["ethos-u65-256", "ethos-u65-512"]),
        ("npu", "U55-128,u85_1024", "npu", ["ethos-u55-128", "ethos-u85-1024"]),
        ("sram.size", "256KB,0x400", "sram.size", [1 << 18, 1024]),
        ("memory-mode", "sram_only", "memory_mode", ["Sram_Only"]),
        ("optimize", ["size"], "optimise", ["Size"]),
        (
            "arena-cache-size",
            "default,1.5MB,1K:2K:1KiB",
            "arena_cache_size",
            ["default", 3 << 19, 1024, 2048],
        ),
        ("system", "C:/vela.ini:Fast", "system", ["C:/vela.ini:Fast"]),
    ],
)
def test_keys_and_values_get_one_spelling(key, values, spelling, expected):
    assert Study(vary={key: values}).combinations() == [{spelling: value} for value in expected]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"ext.latency": 1}, "did you mean 'ext.read_latency'"),
        ({"npu": "u55"}, "unknown NPU"),
        ({"optimise": "fast"}, "Performance or Size"),
        ({"optimise": "Size", "optimize": "Size"}, "varied twice"),
        ({"ext.read_latency": "-1"}, "ext.read_latency cannot be"),
        ({"ext.read_latency": []}, "has no values"),
        ({"ext.read_latency": "9:1:1"}, "must rise"),
        ({"ext.read_latency": "0:999999999999:1"}, "must rise"),
        ({"ext.read_latency": "1:9:x"}, "three numbers"),
        ({"sram.size": "big"}, "takes bytes"),
    ],
)
def test_bad_keys_and_values(vary, message):
    with pytest.raises(UsageError, match=message):
        Study(vary=vary).combinations()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("latency<1ms", ("latency_ms", 1, True)),
        (" Latency <= 250 us", ("latency_ms", 0.25, False)),
        ("sram=0.5MiB", ("sram_bytes", 1 << 19, False)),
        ("cycles<=1e6", ("cycles", 1e6, False)),
    ],
)
def test_goals(text, expected):
    assert Goal.parse(text)[:3] == expected


@pytest.mark.parametrize(
    "text", ["latency<1", "latency>1ms", "speed<1", "cycles<nan", "cycles<1ms", "sram<-1"]
)
def test_bad_goals(text):
    with pytest.raises(UsageError, match="like"):
        Goal.parse(text)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs/studies").glob("*.toml")), ids=lambda path: path.stem
)
def test_the_example_studies(path):
    study = read_study(path)
    assert len(study.combinations()) > 1 and len(study.limits()) == len(study.goals)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("goal = []", "did you mean 'goals'"),
        ("vela_executable = 'sh'", "cannot name a program to run"),
        ("version = 3", "upgrade npusim"),
        ("models = 3", "models cannot be 3"),
        ("[vary", "study.toml: Expected"),
        ("[vary]\nsystems = 1", "study.toml: cannot vary 'systems'"),
    ],
)
def test_bad_study_files(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(FormatError, match=message):
        read_study(tmp_path / "study.toml")
