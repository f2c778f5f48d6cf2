"""Alarms and logs wake their processes in the order that SimPy's own events would."""

import simpy

from npusim.timing.waiting import Alarm, Log


def test_an_alarm_keeps_its_turn_among_timeouts():
    env, woken = simpy.Environment(), []

    def sleeper(name, sleep):
        for _ in range(2):
            yield sleep(5)
            woken.append((env.now, name))

    for name, sleep in ("a", env.timeout), ("b", Alarm(env).after), ("c", env.timeout):
        env.process(sleeper(name, sleep))
    env.run()
    assert woken == [(time, name) for time in (5, 10) for name in "abc"]


def test_a_post_wakes_only_those_who_waited_before_it():
    env = simpy.Environment()
    log, woken = Log(env), []

    def reader(name):
        yield log.news()
        woken.append((env.now, name))

    def writer():
        log.post("first")
        env.process(reader("late"))  # it starts before the early one wakes
        yield env.timeout(3)
        log.post("second")

    env.process(reader("early"))
    env.process(writer())
    env.run()
    assert woken == [(0, "early"), (3, "late")]


def test_a_log_numbers_its_entries_from_the_first_though_it_keeps_few():
    env = simpy.Environment()
    log = Log(env, keep=2)
    for letter in "abcde":
        log.post(letter)
    assert (env.run(env.process(log.entry(3))), list(log)) == ("d", ["d", "e"])
