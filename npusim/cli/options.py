"""The arguments and options that commands share. A parameter of a Struct's type stands for its fields."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct
from typer import Argument, BadParameter, Option

from npusim.errors import UsageError
from npusim.formats.bare import companions
from npusim.formats.container import is_source, model_bytes
from npusim.hardware.board import find_board
from npusim.hardware.npu import find_npu
from npusim.hardware.system import System, choose_system
from npusim.host.build_target import mode_to_compile
from npusim.host.vela_flags import named_mode, split_settings
from npusim.loading import data_files, database_beside, load, split_flags
from npusim.performance import replace
from npusim.program import Program

ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A compiled model, or a source .tflite to compile for --npu.")
]
InputFiles = Annotated[
    list[Path] | None,
    Option(
        "--input",
        "-i",
        metavar="FILE",
        help="A .npy or raw .bin file, once per input, in order. One more leading axis makes a data set.",
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed of the random inputs used without -i.")]
NpuName = Annotated[
    str | None,
    Option("--npu", metavar="NAME", help="Such as ethos-u55-128. A source model needs it, or a board."),
]
Places = Annotated[
    list[str] | None,
    Option("--place", metavar="AREA=MEMORY", help="Put the constants, arena or cache in this memory."),
]
_FORMATS = (".json", ".csv", ".html", ".htm", ".npz", ".npy", ".pdf", ".png", ".svg", ".xlsx", ".md", ".toml")


def _output(flag: str, what: str, *suffixes: str) -> Any:
    """An option for a file to write. It refuses a name that promises another format."""

    def check(path: Path | None) -> Path | None:
        if path and path.suffix.lower() in {*_FORMATS} - {*suffixes}:
            raise BadParameter(f"it writes {what}, so name the file {path.with_suffix(suffixes[0])}")
        return path

    return Option(flag, metavar="FILE", callback=check, help=f"Write {what}; - is standard output.")


JsonFile = Annotated[Path | None, _output("--json", "the result as JSON", ".json")]
CsvFile = Annotated[Path | None, _output("--csv", "the table as CSV", ".csv")]
ReportFile = Annotated[Path | None, _output("--report", "a self-contained page of plots", ".html", ".htm")]
TraceFile = Annotated[Path | None, _output("--trace", "a Chrome trace, which Perfetto opens", ".json")]


class Loading(Struct, frozen=True):
    """How to open a model."""

    npu: NpuName = None
    board: Annotated[
        str | None,
        Option(
            "--board",
            metavar="NAME|FILE",
            help="It gives the NPU, CPU, memories and settings for Vela. `npusim boards` lists them.",
        ),
    ] = None
    places: Places = None
    memory_mode: Annotated[
        str | None, Option("--memory-mode", metavar="MODE", help="Shared_Sram, Dedicated_Sram or Sram_Only.")
    ] = None
    vela: Annotated[
        list[str] | None,
        Option("--vela", metavar="FLAGS", help="More flags for Vela, such as --vela='--optimise Size'."),
    ] = None
    vela_executable: Annotated[
        str | None,
        Option("--vela-executable", metavar="PROGRAM", help="Compile with this `vela`, of any release."),
    ] = None
    array: Annotated[
        str | None,
        Option("--array", metavar="NAME|LINE", help="The array to read, if C source has several models."),
    ] = None
    regions: Annotated[
        list[str] | None,
        Option("--region", metavar="N=FILE[:ARRAY]|SIZE", help="What a region holds, or its size."),
    ] = None
    inputs_at: Annotated[
        list[str] | None,
        Option("--input-at", metavar="PLACE", help="REGION:OFFSET:SHAPE[:TYPE], once per input."),
    ] = None
    outputs_at: Annotated[
        list[str] | None,
        Option("--output-at", metavar="PLACE", help="The same, such as 1:0x400:1x8x8x2:uint8."),
    ] = None
    method: Annotated[
        str | None, Option("--method", metavar="NAME", help="The method of a .pte, if it is not `forward`.")
    ] = None
    ptd: Annotated[
        list[Path] | None,
        Option("--ptd", metavar="FILE", help="A .pte's weights, if they are apart and not beside it."),
    ] = None
    intermediates: Annotated[
        list[Path] | None,
        Option("--intermediates", metavar="DIR", help="A .pte's TOSA graphs, for PyTorch's layer names."),
    ] = None

    @property
    def vela_flags(self) -> tuple[str, ...]:
        return tuple(flag for flags in self.vela or () for flag in split_flags(flags))

    @property
    def overrides(self) -> dict[str, str]:
        return placed(self.places)

    @property
    def is_for_pte(self) -> bool:
        return bool(self.method or self.ptd or self.intermediates)

    def files(self, model: Path) -> list[Path | str]:
        """What loading the model may read."""
        configs = (flag.removeprefix("--config=") for flag in self.vela_flags)
        regions = (
            file for name in assignments("--region", self.regions).values() for file in system_files(name)
        )
        return [
            model,
            database_beside(model),
            *companions(model),
            *data_files(model, self.ptd or ()),
            *(file for folder in self.intermediates or () for file in folder.glob("*")),
            *configs,
            self.board or model,
            *regions,
        ]

    def arguments(self, model: Path) -> list[str]:
        """The model, and the options that say how to read it."""
        options = {
            "--array": [self.array] if self.array else None,
            "--method": [self.method] if self.method else None,
            "--ptd": self.ptd,
            "--intermediates": self.intermediates,
            "--region": self.regions,
            "--input-at": self.inputs_at,
            "--output-at": self.outputs_at,
        }
        return [
            str(model),
            *(f"{flag}={value}" for flag, values in options.items() for value in values or ()),
        ]

    def source(self, model: Path) -> Path | None:
        """The model, if it is one that can be compiled again in other ways."""
        return model if not self.array and is_source(model_bytes(model)) else None

    def load(self, model: Path, *, any_npu: bool = False) -> Program:
        if self.places and not (self.board or isinstance(self, Target)):
            raise UsageError("here --place only chooses what to compile for a board; give --board too")
        return load(
            model,
            self.npu,
            board=find_board(self.board).for_build(self.overrides) if self.board else None,
            memory_mode=self.memory_mode,
            vela_flags=self.vela_flags,
            vela_executable=self.vela_executable,
            array=self.array,
            regions=assignments("--region", self.regions),
            inputs=self.inputs_at or (),
            outputs=self.outputs_at or (),
            method=self.method,
            ptd=self.ptd or (),
            intermediates=self.intermediates or (),
            any_npu=any_npu,
        )


class Target(Loading, frozen=True):
    """How to open a model, and the system to put it in."""

    system: Annotated[
        str | None,
        Option(
            "--system",
            metavar="NAME|FILE",
            help="A preset, a TOML file or vela.ini:NAME. By default, that of Arm's evaluation kit.",
        ),
    ] = None
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as ext.read_latency=250, or optimise=Size."),
    ] = None

    @property
    def overrides(self) -> dict[str, str]:
        """The last word on a key wins, as it does for any other option."""
        return self._settings[1] | super().overrides

    @property
    def vela_flags(self) -> tuple[str, ...]:
        return (*super().vela_flags, *self._settings[0])

    @property
    def _settings(self) -> tuple[tuple[str, ...], dict[str, str]]:
        return split_settings(dict(_assignment("--set", text) for text in self.changes or ()))

    def files(self, model: Path) -> list[Path | str]:
        return [*super().files(model), *system_files(self.system or "")]

    def open(self, model: Path, *, any_npu: bool = False) -> tuple[Program, System]:
        if self.board:
            from npusim.placement import system_for  # which brings in the cycle model

            program, board = self.load(model, any_npu=any_npu), find_board(self.board)
            own = board.npu(self.npu or board.npu_for(program.npu))
            mode = self.memory_mode or named_mode(self.vela_flags)
            return program, system_for(program, self.system, mode, self.overrides, own, board)
        choices = self.system, self.memory_mode, self.overrides
        npu = find_npu(self.npu) if self.npu else None
        mode = choose_system(npu, *choices).memory_mode if npu else self.memory_mode
        if npu and not mode and self.source(model):
            mode = mode_to_compile(choose_system(npu, *choices), npu, self.vela_flags)
        program = replace(self, memory_mode=mode).load(model, any_npu=any_npu)
        return program, program.system(*choices, npu)


def placed(places: Sequence[str] | None) -> dict[str, str]:
    """What `--place` says, as a system's keys. The last word on an area wins."""
    return {f"place.{area}": memory for area, memory in (_assignment("--place", p) for p in places or ())}


def system_files(name: object) -> tuple[str, str]:
    """What a name may stand for: a file, or a file and a section or an array of it."""
    return str(name), str(name).rpartition(":")[0]


def assignments(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    """Split each `KEY=VALUE`. No key may come twice."""
    pairs = {}
    for key, value in (_assignment(option, text) for text in texts or ()):
        if key in pairs:
            raise UsageError(f"{option} gives {key} twice")
        pairs[key] = value
    return pairs


def _assignment(option: str, text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not (key and value):
        raise UsageError(f"{option} takes KEY=VALUE, not {text!r}")
    return key, value
