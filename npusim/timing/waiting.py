"""The two things that a unit waits for: a time, and another unit."""

from collections.abc import Generator
from typing import Any, Self, TypeVar

import simpy
from simpy.events import NORMAL

T = TypeVar("T")
Process = Generator[simpy.Event, Any, T]


class Alarm(simpy.Event):
    """An event that can go off again and again, which is quicker than making a new one."""

    def __init__(self, env: simpy.Environment) -> None:
        super().__init__(env)
        self._ok, self._value = True, None  # as a Timeout is: triggered from the start

    def after(self, delay: float) -> Self:
        self.callbacks = []
        self.env.schedule(self, NORMAL, delay)
        return self


class Log(list[T]):
    """What a unit has done or committed itself to, in order, for others to wait on."""

    __slots__ = ("_alarm", "_waiting")

    def __init__(self, env: simpy.Environment) -> None:
        self._alarm, self._waiting = Alarm(env), False

    def post(self, entry: T) -> None:
        self.append(entry)
        if self._waiting:
            self._waiting = False
            self._alarm.env.schedule(self._alarm)

    def news(self) -> simpy.Event:
        """The next post."""
        if not self._waiting:
            self._waiting = True
            if self._alarm.callbacks:  # those who waited for the last post have yet to wake
                self._alarm = Alarm(self._alarm.env)
            self._alarm.callbacks = []
        return self._alarm

    def entry(self, index: int) -> Process[T]:
        while len(self) <= index:
            yield self.news()
        return self[index]
