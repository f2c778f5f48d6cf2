"""The compiled part of the cycle model: the NPU's units and ports, advanced one event at a time.

There is one clock, `Engine.now`. Each unit is a state machine. When its turn comes, it goes through what its
next step needs, and either sleeps in the state that names the first thing missing, or works for some cycles
and schedules what that work delivers. Units meet only in buffers, which `events.py` defines.

    commands channel ──▶ parser ──▶ two queues of operations
    weights channel ──▶ decoder ──┐        scales channel ──┐
    IFM channel ──▶ IFM buffer ───┴▶ MAC array ──▶ accumulators ──▶ output stage ──▶ OFM channel
                                           stream channel ──┘
    DMA read channel ──▶ DMA write channel
"""
