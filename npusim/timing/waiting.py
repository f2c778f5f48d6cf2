"""The two things that a unit waits for: a time, and another unit."""

from collections.abc import Generator
from typing import Any, Self, TypeVar

import simpy
from simpy.events import NORMAL

T = TypeVar("T")
Process = Generator[simpy.Event, Any, T]


class Alarm(simpy.Event):
    """A timeout that one process sets again and again, which is quicker than making a new one."""

    def __init__(self, env: simpy.Environment) -> None:
        super().__init__(env)
        self._ok, self._value = True, None  # as a Timeout is: triggered from the start

    def after(self, delay: float) -> Self:
        self.callbacks = []
        self.env.schedule(self, NORMAL, delay)
        return self


class Log(list[T]):
    """What a unit has done or committed itself to, in order, for others to wait on."""

    __slots__ = ("_news", "env")

    def __init__(self, env: simpy.Environment) -> None:
        self.env = env
        self._news: simpy.Event | None = None

    def post(self, entry: T) -> None:
        self.append(entry)
        if self._news:
            self._news.succeed()
            self._news = None

    def news(self) -> simpy.Event:
        """The next post."""
        self._news = self._news or simpy.Event(self.env)
        return self._news

    def entry(self, index: int) -> Process[T]:
        while len(self) <= index:
            yield self.news()
        return self[index]
