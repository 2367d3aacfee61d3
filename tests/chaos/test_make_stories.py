"""Seeded stories of edits, reverts, crashes and makes, on the real engine.

After each make that ends, the results are those of a make from nothing, and no job has run without a cause."""

import hashlib
import random
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.desk import Desk
from tests.support.runs import shared_folder
from tests.support.world import ON

STEPS, SEEDS, IN_CI = 12, 12, 1
# Each job notes all that it has been given. A script's comment changes that, and not what the job writes.
JOBS = """
defaults: {gpu: 24GB+, linger: 5m}
jobs:
  a: {code: [a.sh], run: "sh a.sh data >a.out", inputs: [data], outputs: [a.out]}
  b: {code: [b.sh], run: "sh b.sh a.out >b.out", needs: [a], each: {N: [1, 2]}, machines: 1, outputs: [b.out]}
  c: {code: [c.sh], run: "sh c.sh a.out b/*/b.out >c.out", needs: [a, b], outputs: [c.out]}
"""
SCRIPT = '{{ echo $N; cat "$0" "$@"; }} | sha256sum | cut -c-16 >>{ran}; echo {name}{word}$N; cat "$@" # {comment}\n'


class Story:
    def __init__(self, world, flags, seed):
        self.world, self.flags, self.random = world, flags, random.Random(seed)
        self.store = shared_folder(world) if seed % 2 else {}
        self.desk = Desk(world, **ON["runpod"], **self.store)
        (self.desk.code / "gpuladder.yaml").write_text(JOBS)
        self.history = [dict.fromkeys(("data", "a", "b", "c", "a#", "b#", "c#"), 0)]
        # How often each job may have run with the same, and the steps so far.
        self.allowed, self.told = Counter(), []
        self.write()

    def script(self, name):
        now = self.history[-1]
        return SCRIPT.format(ran=self.flags.path("ran"), name=name, word=now[name], comment=now[f"{name}#"])

    def write(self):
        (self.desk.code / "data").write_text(f"{self.history[-1]['data']}\n")
        (self.desk.code / ".git/info/exclude").write_text("/data\n")
        for name in "abc":
            (self.desk.code / f"{name}.sh").write_text(self.script(name))

    def from_nothing(self):
        """The results, and the note that each job would leave."""
        now, notes = self.history[-1], []

        def job(name, number, given):
            notes.append(hashlib.sha256(f"{number}\n{self.script(name)}{given}".encode()).hexdigest()[:16])
            return f"{name}{now[name]}{number}\n{given}"

        a = job("a", "", f"{now['data']}\n")
        b = {f"b/N={number}/b.out": job("b", number, a) for number in (1, 2)}
        return {"a/a.out": a, **b, "c/c.out": job("c", "", a + "".join(b.values()))}, notes

    def edit(self):
        self.history.append(self.history[-1] | {self.random.choice(list(self.history[0])): self.random.randrange(1, 4)})
        self.write()

    def revert(self):
        self.history.append(self.random.choice(self.history))
        self.write()

    def delete_the_results(self):
        shutil.rmtree(self.desk.code / "results", ignore_errors=True)

    def damage_the_store(self):
        (results, notes), which = self.from_nothing(), self.random.randrange(4)
        name = hashlib.sha256(list(results.values())[which].encode()).hexdigest()
        top = Path(self.store["results"].removeprefix("file://")) if self.store else self.world.box.root / "state"
        for path in top.rglob(name):
            path.unlink()
            if self.random.random() < 0.5:
                path.write_text("?" * len(list(results.values())[which]))
        self.allowed[notes[which]] += 1
        self.make()

    def kill_the_client(self):
        self.edit()
        client = self.world.start("gpuladder", "make", cwd=self.desk.code, real=True)
        time.sleep(self.random.uniform(0.5, 4))
        self.world.kill(client, providers=True) if client.poll() is None else self.world.finish(client)
        self.make()

    def lose_the_machine(self):
        self.edit()
        client = self.world.start("gpuladder", "make", cwd=self.desk.code)
        time.sleep(self.random.uniform(0, 3))
        for machine in self.world.machines():
            self.world.vanish(machine)
        self.allowed.update(self.from_nothing()[1])
        self.world.finish(client).ok()
        self.make()

    def make(self):
        (results, notes), before = self.from_nothing(), len(self.flags.lines("ran"))
        said = self.desk.cli("make").ok().text
        assert {path: self.desk.result(path) for path in results} == results, (self.told, said)
        ran = self.flags.lines("ran")
        assert set(ran[before:]) <= set(notes), (self.told, said)
        assert [it for it, count in Counter(ran).items() if count > 1 + self.allowed[it]] == [], (self.told, said)


@pytest.mark.parametrize(
    "seed", [pytest.param(it, marks=pytest.mark.slow if it < IN_CI else pytest.mark.chaos) for it in range(SEEDS)]
)
def test_the_results_are_those_of_a_make_from_nothing_and_nothing_runs_without_a_cause(world, flags, seed):
    story = Story(world, flags, seed)
    steps = {"edit": 4, "revert": 3, "make": 5, "delete_the_results": 1, "damage_the_store": 1}
    steps |= {"kill_the_client": 2, "lose_the_machine": 0.5}
    for step in ("make", *story.random.choices(list(steps), list(steps.values()), k=STEPS), "make"):
        story.told.append(step)
        getattr(story, step)()
    assert "Nothing to do" in story.desk.cli("make").ok().stdout
    story.desk.cli("terminate", "--all", "--yes").ok()
    world.assert_nothing_left()
