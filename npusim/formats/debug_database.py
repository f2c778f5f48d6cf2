"""Vela's debug database, which says what source operator each command came from."""

import csv
import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from xml.etree import ElementTree

from npusim.errors import FormatError
from npusim.formats.limits import parsing
from npusim.performance import replace
from npusim.program import Layer, Node, Program, Stream

_OPERATION_CODES = range(0x2, 0x11)  # NPU_OP_CONV to NPU_OP_DMA_START, in every family
_CONTROL_BYTES = bytes({*range(32)} - {*b"\t\n\r"})  # Vela copies them from names, though XML forbids them

LayerMap = dict[int, Layer]


def with_layers(program: Program, database: bytes, source: bytes | None = None) -> Program:
    """The program with its streams' layers named, unless the database is damaged or of another build.

    Names that the database lacks come from the `source` .tflite, if that is given.
    """
    try:
        return _named(program, _read_layers(database, source))
    except FormatError as error:  # the model runs as well without names
        warnings.warn(f"the layers of {program.name} have no names: {error}", stacklevel=4)
        return program


def operators_by_offset(database: bytes, outputs: Sequence[Sequence[str]]) -> dict[int, str]:
    """For a build of TOSA whose operators have these outputs: an output of each operation's operator."""
    tables = _tables(database)
    with parsing("the debug database", csv.Error):
        names: dict[int, str] = {}
        last = -1
        for row in _rows(tables, "source"):
            if (key := int(row["ext_key"])) <= last:  # the block of a loop or a condition begins
                break
            names[int(row["id"])], last = outputs[key][0], key
    streams = _read_layers(database, None)
    return {at: names.get(layer.index, layer.name) for layers in streams for at, layer in layers.items()}


def _named(program: Program, unclaimed: list[LayerMap]) -> Program:
    def named(node: Node) -> Node:
        if isinstance(node, Stream):
            for i, layers in enumerate(unclaimed):
                if _describes(layers, node):
                    return replace(node, layers=unclaimed.pop(i))
        return node

    result = replace(program, nodes=tuple(map(named, program.nodes)), setup=tuple(map(named, program.setup)))
    if unclaimed:
        raise FormatError("the debug database is that of another build")
    return result


def _describes(layers: LayerMap, stream: Stream) -> bool:
    return all(int.from_bytes(stream.commands[at : at + 2], "little") in _OPERATION_CODES for at in layers)


def _output_names(source: bytes) -> dict[str, str]:
    """By the number of the operator, which is the database's `ext_key`."""
    from npusim.formats.tflite import read_model

    graph = read_model(source).subgraphs[0]
    return {str(i): graph.tensors[op.outputs[0]].name for i, op in enumerate(graph.operators) if op.outputs}


def _tables(database: bytes) -> dict[str | None, str]:
    with parsing("the debug database", ElementTree.ParseError):
        text = database.translate(None, _CONTROL_BYTES).decode(errors="replace")
        return {table.get("name"): table.text or "" for table in ElementTree.fromstring(text)}


def _rows(tables: dict[str | None, str], table: str) -> "csv.DictReader[str]":
    return csv.DictReader(io.StringIO(tables.get(table, "").strip()))


def _operator_of(steps: Iterable[Mapping[str, str]], sources: Iterable[Mapping[str, str]]) -> str | None:
    """That of the sources whose OFM has as many elements as any step's, if they agree."""

    def size(row: Mapping[str, str]) -> int:
        return math.prod(int(row[f"ofm_{axis}"]) for axis in "hwd")

    sizes = set(map(size, steps))
    kinds = {source["operator"] for source in sources if size(source) in sizes}
    return kinds.pop() if len(kinds) == 1 else None


def _read_layers(database: bytes, source: bytes | None) -> list[LayerMap]:
    """For each stream, the layer at each offset."""
    rows = partial(_rows, _tables(database))
    with parsing("the debug database", csv.Error):
        steps, queue = list(rows("perf")), list(rows("queue"))
        # A source operator may become several steps; the last of them writes its output.
        names = {row["source_id"]: row["name"] for row in steps if row["name"] != "<unnamed>"}
        # Vela lists the steps of only one subgraph, and its legacy core lists none.
        is_complete = {row["optimised_id"] for row in queue} <= {row["optimised_id"] for row in steps}
        by_key = _output_names(source) if source and not is_complete else {}
        sources = {}
        for row in (source_rows := list(rows("source"))):
            key, operator = row["ext_key"], row["operator"]
            name = names.get(row["id"]) or by_key.get(key) or f"{operator}_{key}"
            sources[row["id"]] = Layer(int(row["id"]), name, operator)
        optimised = {row["id"]: row for row in rows("optimised")}
        origins = {key: sources.get(row["source_id"]) for key, row in optimised.items()}
        # Vela loses the source of some steps, such as ARG_MAX's on U55. Each run of them is one layer.
        lost = [row for row in source_rows if row["id"] not in names and row["operator"] != "Reshape"]
        for is_known, run in groupby(steps, lambda row: row["source_id"] in sources):
            if not is_known:
                *others, last = run
                keys = {row["optimised_id"] for row in (*others, last)}
                operator = _operator_of([optimised[key] for key in keys & optimised.keys()], lost)
                origins |= dict.fromkeys(
                    keys, Layer(-int(last["id"]), last["name"], operator or last["operator"])
                )
        streams: dict[str, LayerMap] = defaultdict(dict)
        for row in queue:
            if layer := origins.get(row["optimised_id"]):
                streams[row["cmdstream_id"]][int(row["offset"])] = layer
        return list(streams.values())
