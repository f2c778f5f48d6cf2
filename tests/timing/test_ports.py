"""The engine's ports, which jump from event to event, against a model that visits every cycle."""

from collections import defaultdict, deque
from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from typing import Annotated, get_args, get_origin

import pytest

from npusim.hardware.npu import PORTS, find_npu
from npusim.hardware.system import Memory
from npusim.timing.constants import configure, fitted_for
from npusim.timing.engine import axi, control
from npusim.timing.engine.events import NEVER, UNIT_BITS, sleep, work
from npusim.timing.engine.state import AWAITS_PORT, CHANNELS, DMA_WRITE, IDLE, Engine
from npusim.timing.engine.tables import MEMORIES


@dataclass
class Burst:
    gap: int  # cycles from when its channel's last burst was accepted until it is requested
    memory: int
    address: int
    beats: int


class Zeros:
    """One of the engine's records as a Python object, so that the kernels can run uncompiled."""

    def __init__(self, kind):
        self._fields = kind.__annotations__

    def __getattr__(self, name):
        setattr(self, name, zeros(self._fields[name]))
        return getattr(self, name)


def zeros(kind):
    if get_origin(kind) is Annotated:
        items, length = get_args(kind)
        return [zeros(get_args(items)[0]) for _ in range(length)]
    return 0 if kind is int else Zeros(kind)


def by_events(npu, memories, bursts):
    """For each channel's bursts: when it is accepted, when it has moved, and when it is answered."""
    engine, times = zeros(Engine), [[] for _ in bursts]
    engine.config = configure(npu, fitted_for(npu), memories, [0] * MEMORIES)
    control._reset(engine)

    def await_next(unit):
        if left := bursts[unit][len(times[unit]) :]:
            work(engine, unit, engine.now + left[0].gap)
        else:
            sleep(engine, unit, IDLE, NEVER)

    for unit in range(CHANNELS):
        await_next(unit)
    while True:
        engine.now, unit = divmod(min(each.alarm for each in engine.units[:CHANNELS]), 1 << UNIT_BITS)
        if engine.now == NEVER:
            return times
        channel, burst = engine.channels[unit], bursts[unit][len(times[unit])]
        if engine.units[unit].state != AWAITS_PORT:
            channel.burst.beats = burst.beats
            axi.route(engine, unit, channel, burst.memory, burst.address)
            if not axi.request(engine, unit, channel):
                continue
        if axi.is_accepted(engine, unit, channel):
            times[unit].append([engine.now, *axi.transfer(engine, unit, channel)])
            await_next(unit)


class Cycles:
    """The same, by counting down the beats and latencies of all that is under way."""

    def __init__(self, npu, memories, bursts):
        self.npu, self.memories, self.fitted = npu, memories, fitted_for(npu)
        self.times, self.now = [[] for _ in bursts], 0
        self.lines, self.spent, self.under_way = defaultdict(deque), defaultdict(int), []
        self.left = [deque(each) for each in bursts]
        self.due = [each[0].gap if each else None for each in bursts]
        while any(self.left) or self.under_way:
            self.renew_allowances()
            accepting = set()
            for channel in range(CHANNELS):
                self.request(channel, accepting)
            self.move_beats()
            self.now += 1
            self.answer()

    def place_in_period(self, memory):
        return (self.now + memory.pulse_on * self.fitted.phase // 100) % (memory.pulse_on + memory.pulse_off)

    def renew_allowances(self):
        for memory, port in self.spent:
            if memory.pulse_on and self.place_in_period(memory) == 0:
                self.spent[memory, port] = 0

    def request(self, channel, accepting):
        if not self.left[channel]:
            return
        burst, writes = self.left[channel][0], channel >= DMA_WRITE
        memory = self.memories[burst.memory]
        port = burst.address // 256 % memory.wired_ports(self.npu)
        lane = memory.port, port, writes
        if self.now == self.due[channel]:
            self.lines[lane].append(channel)
        if list(self.lines[lane])[:1] != [channel] or lane in accepting or self.refuses(lane, memory, burst):
            return
        accepting.add(lane)
        self.lines[lane].popleft()
        self.left[channel].popleft()
        self.due[channel] = self.left[channel] and self.now + self.left[channel][0].gap
        self.spent[memory, port] += burst.beats * self.npu.timing.bus_bytes
        pace = (
            self.npu.timing.bus_bytes // memory.bandwidth if memory.bandwidth and not memory.pulse_on else 0
        )
        self.times[channel].append([self.now])
        self.under_way.append(
            SimpleNamespace(
                lane=lane,
                memory=memory,
                beats=burst.beats,
                on_bus=burst.beats,
                in_memory=burst.beats * pace,
                latency=memory.write_latency if writes else memory.read_latency,
                times=self.times[channel][-1],
            )
        )

    def refuses(self, lane, memory, burst):
        kind, port, writes = lane
        limit = "max_writes" if writes else "max_reads"
        outstanding = [each.memory for each in self.under_way if each.lane == lane and len(each.times) < 3]
        if len(outstanding) >= getattr(self.npu.timing.port(kind), limit):
            return True
        if 0 < getattr(memory, limit) <= outstanding.count(memory):
            return True
        if self.fitted.sram_window and kind == "sram" and not writes:
            beats = sum(each.beats for each in self.under_way if each.lane[::2] == ("sram", False))
            if beats + burst.beats > self.fitted.sram_window * self.npu.timing.sram.ports:
                return True
        if not memory.pulse_on:
            return False
        allowance = memory.bandwidth * (memory.pulse_on + memory.pulse_off)
        return self.place_in_period(memory) >= memory.pulse_on or 0 < allowance <= self.spent[memory, port]

    def move_beats(self):
        """Each lane and each memory serves its oldest burst. A memory waits until that has the lane."""
        busy = set()
        for each in self.under_way:
            if each.on_bus and each.lane not in busy:
                busy.add(each.lane)
                each.on_bus -= 1
            if each.in_memory and (each.memory, each.lane[1]) not in busy:
                busy.add((each.memory, each.lane[1]))
                each.in_memory -= each.on_bus < each.beats

    def answer(self):
        for each in self.under_way:
            if len(each.times) == 1 and not each.on_bus and not each.in_memory:
                each.times.append(self.now)
            if len(each.times) == 2 and self.now == each.times[1] + each.latency:
                each.times.append(self.now)
        # The SRAM's reads leave their window in order.
        is_held, under_way, self.under_way = False, self.under_way, []
        for each in under_way:
            is_windowed = each.lane[::2] == ("sram", False)
            if len(each.times) < 3 or (is_windowed and is_held):
                self.under_way.append(each)
                is_held |= is_windowed


def random_memory(random, name, port):
    pace = {"bandwidth": random.choice([0, 0, 2, 8])}
    if random.random() < 0.4:
        pulse = {"pulse_on": random.randint(64, 120), "pulse_off": random.randrange(50)}
        pace = {"bandwidth": random.choice([0, 4, 8]), **pulse}
    latencies = {key: random.randrange(200) for key in ("read_latency", "write_latency")}
    limits = {key: random.choice([0, 0, 0, 1, 2, 5]) for key in ("max_reads", "max_writes")}
    return Memory(name, port, **pace, **latencies, **limits, ports=random.randint(1, 4))


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-512", "ethos-u85-512", "ethos-u85-2048"])
def test_the_ports_serve_random_requests_as_the_reference_does(npu):
    npu = find_npu(npu)
    for seed in range(25):
        random = Random(seed)
        ports = ["sram", "ext", random.choice(PORTS)][: random.randint(2, 3)]
        memories = [random_memory(random, f"m{number}", port) for number, port in enumerate(ports)]
        ranges = (1, random.choice([2, 10, 100])), (0, len(memories)), (0, 4096), (1, 9)
        bursts = [
            [Burst(*(random.randrange(*each) for each in ranges)) for _ in range(random.randrange(20))]
            for _ in range(CHANNELS)
        ]
        assert by_events(npu, memories, bursts) == Cycles(npu, memories, bursts).times, seed
