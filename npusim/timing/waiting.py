"""The two things that a unit waits for: a time, and another unit."""

from collections import deque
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


class Log(deque[T]):
    """What a unit has done or committed itself to, in order, for others to wait on.

    Entries are dropped by their reader, or else once `keep` newer ones follow, so a long run stays small.
    """

    __slots__ = ("_alarm", "_awaited", "posted")

    def __init__(self, env: simpy.Environment, keep: int | None = None) -> None:
        super().__init__(maxlen=keep)
        self.posted = 0
        self._alarm, self._awaited = Alarm(env), False

    def post(self, entry: T) -> None:
        self.append(entry)
        self.posted += 1
        if self._awaited:
            self._awaited = False
            self._alarm.env.schedule(self._alarm)

    def news(self) -> simpy.Event:
        """The next post."""
        if not self._awaited:
            self._awaited = True
            if self._alarm.callbacks:  # those who waited for the last post have yet to wake
                self._alarm = Alarm(self._alarm.env)
            self._alarm.callbacks = []
        return self._alarm

    def entry(self, index: int) -> Process[T]:
        """The one that was posted after so many others."""
        while self.posted <= index:
            yield self.news()
        return self[index - self.posted]
