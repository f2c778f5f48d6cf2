"""The standard weight bitstream of all three families.

A stream is a series of slices, read from the lowest bit up. A slice has a header, perhaps a new palette, and
then Golomb-Rice codes for its weights and for the runs of zeros between them. The codes come in chunks, each
holding some unary quotients and then the remainders that belong to the chunk before.
"""

import numpy as np
from numpy.typing import NDArray

from npusim.jit import Native, kernel

DENSEST = 64  # weights per byte: no bit stands for more than eight zeros

_NO_RUNS, _PADDING = 6, 7  # in place of the zero runs' divisor
_UNCOMPRESSED = 7  # in place of the weights' divisor
_CODES = 512
_LONGEST_SLICE = 1 << 15
_CHUNK = 12  # symbols
_SLACK = np.zeros(80, np.uint8)  # more than a header and a chunk, so that only chunks check for the end

_CUT, _SURPLUS, _BAD_HEADER, _BAD_CODE = -1, -2, -3, -4
_FAULTS = {
    _CUT: "ends in the middle of a slice",
    _SURPLUS: "holds more than the {} weights that the operation needs",
    _BAD_HEADER: "has a slice header that the format does not define",
    _BAD_CODE: "has a weight of more than 9 bits",
}

_decode = Native(__name__, "decode_slices", np.uint32, int, np.int16, np.int16, np.int64, np.int64)


def decode_standard(stream: NDArray[np.uint8], weights: NDArray[np.int16]) -> None:
    """Fill `weights`, which are zero, from a stream that holds exactly as many. Raises ValueError."""
    words = np.concatenate((stream, _SLACK[stream.size % 4 :])).view("<u4")
    codes, runs = np.empty((2, min(weights.size, _LONGEST_SLICE) + 2 * _CHUNK), np.int64)
    count = _decode(words, 8 * stream.size, weights, np.zeros(_CODES, np.int16), codes, runs)
    if count != weights.size:
        fault = _FAULTS.get(count, f"holds {count} weights, where the operation needs {{}}")
        raise ValueError(fault.format(weights.size))


@kernel
def _bits(words: NDArray[np.uint32], at: int, count: int) -> int:
    word = np.uint64(at >> 5)  # unsigned indices spare numba its test for negative ones
    pair = int(np.int64(words[word]) | np.int64(words[word + np.uint64(1)]) << 32)
    return pair >> (at & 31) & (1 << count) - 1


@kernel
def decode_slices(
    words: NDArray[np.uint32],
    end: int,
    weights: NDArray[np.int16],
    palette: NDArray[np.int16],
    codes: NDArray[np.int64],
    runs: NDArray[np.int64],
) -> int:
    """The number of weights decoded, or a fault."""
    at = filled = plain_bits = 0
    while at + 3 <= end:
        run_bits = _bits(words, at, 3)
        if run_bits == _PADDING:
            at = (at + 10) & -8
            continue
        header = _bits(words, at + 3, 20)
        at += 23
        count, code_bits = (header & 0x7FFF) + 1, header >> 15 & 7
        truncated, new_palette = header >> 18 & 1, header >> 19
        if 3 < run_bits < _NO_RUNS or code_bits == 6 or not (new_palette or plain_bits):
            return _BAD_HEADER
        if count > weights.size - filled:
            return _SURPLUS

        if new_palette:
            header = _bits(words, at, 13)
            at += 13
            offset, entries, width = header & 31, header >> 5 & 31, (header >> 10) + 2
            entries += entries > 0
            for code in range(_CODES):
                folded = code - entries + offset
                if code < entries:
                    folded = _bits(words, at, width)
                    at += width
                palette[code] = -(folded >> 1) if folded & 1 else folded >> 1
            plain_bits = 0 if entries else width
            while 1 << plain_bits < entries:
                plain_bits += 1

        plain = code_bits == _UNCOMPRESSED
        if plain:
            code_bits = plain_bits
        alternating = run_bits != _NO_RUNS
        run_count = count + new_palette if alternating else 0  # a new palette brings a leading run

        # Quotients are known up to `begun`, and remainders up to `done`.
        codes_begun = codes_done = runs_begun = runs_done = code = run = 0
        while codes_done < count or runs_done < run_count:
            if at > end:
                return _CUT
            codes_due = codes_begun if codes_begun < count else count
            runs_due = runs_begun if runs_begun < run_count else run_count
            lead = codes_begun - runs_begun if alternating else 0
            more_codes = lead < 8 and codes_begun < count
            first = 0
            if more_codes and not plain:
                first = _bits(words, at, _CHUNK)
                at += _CHUNK
            if lead >= 0 and runs_begun < run_count:
                length = _CHUNK if run_bits < 3 else 8
                unary = _bits(words, at, length)
                at += length
                for i in range(length):
                    more = unary >> i & 1
                    runs[runs_begun] = run
                    runs_begun += 1 - more
                    run = (run + 1) * more
            if more_codes:
                second = _bits(words, at, _CHUNK)  # a bit for each one that is set in `first`
                for i in range(8 if code_bits > 5 else _CHUNK):
                    bit = first >> i & 1
                    more = second & bit
                    second >>= bit
                    at += bit
                    code += bit + more
                    codes[np.uint64(codes_begun)] = code
                    more &= ~truncated
                    codes_begun += 1 - more
                    code &= -more
            while codes_done < codes_due:
                index = np.uint64(codes_done)
                codes[index] = codes[index] << code_bits | _bits(words, at, code_bits)
                at += code_bits
                codes_done += 1
            while runs_done < runs_due:
                runs[runs_done] = runs[runs_done] << run_bits | _bits(words, at, run_bits)
                at += run_bits
                runs_done += 1
        if at > end:
            return _CUT

        if alternating and new_palette:
            filled += runs[0]
        for i in range(count):
            if filled >= weights.size:
                return _SURPLUS
            if codes[i] >= _CODES:
                return _BAD_CODE
            weights[np.uint64(filled)] = palette[np.uint64(codes[i])]
            filled += 1 + (runs[i + new_palette] if alternating else 0)
    return filled
