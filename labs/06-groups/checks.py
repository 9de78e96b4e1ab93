"""The checks of the groups lab. Run them with: python3 scripts/lab.py check

Most use one topic, "t", and write its partitions as plain numbers.
"""

from collections import Counter

from common.copies import copied
from common.simulator import simulated_cluster
from labkit import check

from broker.groups.assignors import assign_range, assign_sticky
from broker.groups.group import Group, Member
from client.errors import MiniKafkaError


def of_t(*numbers):
    return {("t", number) for number in numbers}


def shown(shares):
    return {
        "".join(member): " ".join(f"{topic}/{n}" for topic, n in sorted(shares[member])) for member in sorted(shares)
    }


def assign(t, assignor, subscriptions, counts, previous):
    """Call an assignor, and hold it to what every assignor owes."""
    t.say(f"{assignor.__name__}: subscriptions {subscriptions}, partitions {counts}")
    before, previous = previous, copied(previous)
    shares = assignor(copied(subscriptions), copied(counts), previous)
    t.say(f"  from {shown(before)}")
    t.say(f"  to   {shown(shares)}")
    t.require(previous == before, "`previous` was changed; make new sets")
    t.equal("the list of members with a share", sorted(shares), sorted(subscriptions))
    t.require(all(isinstance(share, set) for share in shares.values()), "each share must be a set")
    wanted = {topic for topics in subscriptions.values() for topic in topics}
    partitions = sorted((topic, number) for topic in wanted for number in range(counts.get(topic, 0)))
    t.equal("the list of partitions given out", sorted(p for share in shares.values() for p in share), partitions)
    for member, share in shares.items():
        t.require(all(topic in subscriptions[member] for topic, _ in share), f"{member} got a topic it does not want")
    return shares


class Stage:
    """A group whose targets the check sets, so that no assignor is needed."""

    def __init__(self, t, generation=0):
        self.t, self.group = t, Group("g", generation)
        t.case(f"a group without members is in generation {generation}")

    def aim(self, **targets):
        for name, numbers in targets.items():
            member = self.group.members.setdefault(name, Member(["t"], None, None, joined=self.group.generation + 1))
            member.target = of_t(*numbers)
        self.t.say(f"the targets become {targets}")
        self.advance()

    def advance(self):
        generation = self.group.generation
        targets = {name: set(member.target) for name, member in self.group.members.items()}
        self.group.advance()
        self.t.equal("the generation after advance()", self.group.generation, generation + 1)
        self.t.equal("the targets", {name: member.target for name, member in self.group.members.items()}, targets)
        owned = {name: sorted(n for _, n in member.owned) for name, member in self.group.members.items()}
        self.t.say(f"  in generation {self.group.generation}, the members own {owned}")

    def let_go(self, name, *numbers):
        self.t.say(f"{name} lets go of {list(numbers)}")
        self.group.release(name, of_t(*numbers))
        self.advance()

    def expect(self, name, assignment=(), revoking=(), pending=()):
        view = self.group.view(name)
        for part, numbers in (("assignment", assignment), ("revoking", revoking), ("pending", pending)):
            self.t.equal(f"{name}'s {part}", view[part].get("t", []), list(numbers))

    def commit(self, name, number, generation):
        """The error's code, or OK."""
        self.t.say(f"{name} commits partition {number}, with generation={generation}")
        try:
            self.ask("check_owner", name, ("t", number), generation)
        except MiniKafkaError as error:
            return error.code
        return "OK"

    def ask(self, method, *arguments):
        """Call a method that must change nothing."""
        before = copied(self.group)
        result = getattr(self.group, method)(*copied(arguments))
        self.t.require(self.group == before, f"{method} changed the group")
        return result


@check(10)
def range_cuts_each_topic_into_runs(t):
    """Each topic is cut into consecutive runs, in order of name, and the first members get the extra partitions."""
    shares = assign(t, assign_range, {"cy": ["t"], "ann": ["t"], "bob": ["t"]}, {"t": 8}, {"cy": of_t(0)})
    t.equal("the result", shown(shares), {"ann": "t/0 t/1 t/2", "bob": "t/3 t/4 t/5", "cy": "t/6 t/7"})
    subscriptions = {"ann": ["t", "u"], "bob": ["t", "u"], "cy": ["u", "deleted"]}
    shares = assign(t, assign_range, subscriptions, {"t": 3, "u": 1, "unwanted": 2}, {})
    t.equal("the result", shown(shares), {"ann": "t/0 t/1 u/0", "bob": "t/2", "cy": ""})
    assign(t, assign_range, {}, {"t": 3}, {})
    for count, sizes in [(1, [1]), (5, [5]), (6, [3, 3]), (2, [1, 1, 0, 0]), (11, [3, 3, 3, 2]), (601, [301, 300])]:
        names = ["ann", "bob", "cy", "dee"][: len(sizes)]
        t.case(f"{len(names)} members share {count} partitions")
        shares = assign(t, assign_range, dict.fromkeys(names, ["t"]), {"t": count}, {})
        t.equal("the list of the shares' sizes", [len(shares[name]) for name in names], sizes)
        in_order = [number for name in names for _, number in sorted(shares[name])]
        t.require(in_order == list(range(count)), "the shares are not consecutive runs, in order of name")


@check(15, seeds=40)
def sticky_shares_are_even(t):
    """No member keeps a partition that another subscriber, with at least two fewer in all, could take."""
    subscriptions, counts, shares = {}, {"tea": 4, "urn": 3, "van": 2}, {}
    for _ in range(8):
        name, topic = t.random.choice(["ann", "bob", "cy", "dee"]), t.random.choice(sorted(counts))
        subscriptions[name] = sorted(t.random.sample(sorted(counts), t.random.randint(1, 3)))
        counts[topic] = t.random.randint(1, 7)  # it may have been deleted and made again, smaller
        if t.random.random() < 0.3:
            del subscriptions[t.random.choice(sorted(subscriptions))]
        existing = {topic: count for topic, count in counts.items() if t.random.random() < 0.9}
        shares = assign(t, assign_sticky, subscriptions, existing, shares)
        for rich, share in shares.items():
            for poor, topics in subscriptions.items():
                could_take = any(topic in topics for topic, _ in share)
                t.require(not could_take or len(share) - len(shares[poor]) < 2, f"{poor} could take one from {rich}")


@check(15, seeds=40)
def sticky_moves_as_little_as_it_can(t):
    """When all members want the same topics, as many partitions stay where they were as even shares allow."""
    members, shares, counts = {"ann"}, {}, {"t": t.random.randint(1, 9), "u": t.random.randint(1, 5)}
    for _ in range(8):
        members = members ^ {t.random.choice(["ann", "bob", "cy", "dee", "eve"])} or {"ann"}
        counts["t"] = max(1, counts["t"] + t.random.choice([0, 0, 0, 2, 5, -2]))
        existing = {(topic, number) for topic in counts for number in range(counts[topic])}
        previous = {name: share & existing for name, share in shares.items() if name in members}
        shares = assign(t, assign_sticky, {name: ["t", "u"] for name in sorted(members)}, counts, shares)
        each, extra = divmod(sum(counts.values()), len(members))
        held = [len(share) for share in previous.values()]
        possible = sum(min(size, each) for size in held) + min(extra, sum(size > each for size in held))
        stayed = sum(len(share & shares[name]) for name, share in previous.items())
        t.require(stayed >= possible, f"{stayed} partitions stayed where they were, and {possible} could have")


@check(10)
def every_broker_gets_the_same_answer(t):
    """The result depends on no order of a dict or a set, which differs from one broker's process to the next."""

    def on_broker(node, assignor, subscriptions, counts, previous):
        class Name(str):  # Python salts the hash of a string afresh in each process
            def __hash__(self):
                return hash((node, *self.encode()))

        def shuffled(mapping):
            return [(Name(name), mapping[name]) for name in t.random.sample(sorted(mapping), len(mapping))]

        shares = assignor(
            {member: [Name(topic) for topic in topics] for member, topics in shuffled(subscriptions)},
            dict(shuffled(counts)),
            {member: {(Name(topic), number) for topic, number in share} for member, share in shuffled(previous)},
        )
        t.say(f"{assignor.__name__} on broker {node}: {shown(shares)}")
        return shown(shares)

    names = ["ann", "bob", "cy", "dee"]
    for assignor in (assign_range, assign_sticky):
        for _ in range(20):
            subscriptions = {name: sorted(t.random.sample("tuv", t.random.randint(2, 3))) for name in names}
            counts = {topic: t.random.randint(2, 7) for topic in "tuv"}
            previous = {name: set() for name in t.random.sample(names, t.random.randint(1, 2))}
            for topic in counts:
                for number in range(counts[topic] - t.random.randint(0, 2)):
                    previous[t.random.choice(sorted(previous))].add((topic, number))
            t.case(f"subscriptions {subscriptions}, partitions {counts}, previous {shown(previous)}")
            first = on_broker(1, assignor, subscriptions, counts, previous)
            for node in range(2, 6):
                answer = on_broker(node, assignor, subscriptions, counts, previous)
                t.require(answer == first, f"brokers 1 and {node} disagree, given the same input")


@check(15)
def a_partition_waits_for_its_old_owner(t):
    """A free partition is granted at once. One that has an owner is pending until that owner has let go."""
    stage = Stage(t)
    stage.aim(ann=[0, 1, 2])
    stage.expect("ann", assignment=[0, 1, 2])
    stage.aim(ann=[0], bob=[1, 2, 3])
    stage.expect("ann", assignment=[0], revoking=[1, 2])
    stage.expect("bob", assignment=[3], pending=[1, 2])
    stage.let_go("ann", 1)
    stage.expect("ann", assignment=[0], revoking=[2])
    stage.expect("bob", assignment=[1, 3], pending=[2])
    stage.aim(ann=[0, 2], bob=[1, 3])
    stage.expect("ann", assignment=[0, 2])
    granted = {n: since for member in stage.group.members.values() for (_, n), since in member.owned.items()}
    t.equal("the generation in which each was granted", dict(sorted(granted.items())), {0: 1, 1: 3, 2: 1, 3: 2})
    t.say("bob is also to have partition 0 of another topic, u")
    stage.group.members["bob"].target.add(("u", 0))
    stage.advance()
    t.equal("bob's assignment", stage.group.view("bob")["assignment"], {"t": [1, 3], "u": [0]})


@check(10)
def a_heartbeat_releases_only_what_it_has_heard_of(t):
    """A heartbeat with a generation lets go of what has been revoking since that generation or earlier, without a
    break. One without lets go of all that is revoking."""

    def expect(stage, generation, numbers):
        found = sorted(number for _, number in stage.ask("releasable", "ann", generation))
        t.equal(f"releasable('ann', {generation})", found, numbers)

    for start in (0, 1000):
        stage = Stage(t, start)
        stage.aim(ann=[0, 1, 2])
        stage.aim(ann=[0, 1], bob=[2])
        stage.aim(ann=[0], cy=[1])
        for generation, numbers in [(0, []), (start + 1, []), (start + 2, [2]), (start + 3, [1, 2]), (None, [1, 2])]:
            expect(stage, generation, numbers)
        stage.aim(ann=[0, 2], bob=[])
        stage.aim(ann=[0], bob=[2])
        expect(stage, start + 4, [1])
        expect(stage, start + 5, [1, 2])


@check(10)
def only_the_owner_commits(t):
    """The owner may commit, even while revoking. Others get NOT_OWNER, and a commit from before the grant gets
    STALE_GENERATION."""

    def expect(stage, name, number, generation, code):
        t.equal("the answer", stage.commit(name, number, generation), code)

    for start in (0, 1000):
        stage = Stage(t, start)
        stage.aim(ann=[0, 1])
        stage.aim(ann=[0], bob=[1])
        expect(stage, "ann", 0, start + 1, "OK")
        expect(stage, "ann", 1, start + 2, "OK")
        expect(stage, "ann", 1, None, "OK")
        expect(stage, "bob", 1, start + 2, "NOT_OWNER")
        expect(stage, "bob", 1, None, "NOT_OWNER")
        expect(stage, "ann", 9, start + 2, "NOT_OWNER")
        expect(stage, "nobody", 0, start + 2, "UNKNOWN_MEMBER")
        expect(stage, "ann", 0, start + 99, "STALE_GENERATION")
        stage.let_go("ann", 1)
        expect(stage, "ann", 1, start + 2, "NOT_OWNER")
        expect(stage, "bob", 1, start + 2, "STALE_GENERATION")
        expect(stage, "bob", 1, start + 3, "OK")
        stage.aim(ann=[0, 1], bob=[])
        stage.let_go("bob", 1)
        expect(stage, "ann", 1, start + 2, "STALE_GENERATION")
        expect(stage, "ann", 1, start + 4, "STALE_GENERATION")
        expect(stage, "ann", 1, start + 5, "OK")
        expect(stage, "ann", 0, start + 1, "OK")  # she has had this one all along, whatever she was granted since


@check(10, seeds=40)
def no_partition_ever_has_two_readers(t):
    """While members come, go and hear of changes late, no two read one partition. In the end each has one reader."""
    group, counts = Group("g", assignor=t.random.choice(["sticky", "range"])), {"t": 6}
    reading, heard = {}, {}  # by member: what it believes that it may read, and the generation that said so

    def heartbeat(name, reply_arrives):
        if partitions := group.releasable(name, heard.get(name, 0)):
            group.release(name, partitions)
            group.advance()
        if reply_arrives:
            reading[name], heard[name] = group.view(name)["assignment"].get("t", []), group.generation
        outcome = f"it now reads {reading[name]}" if reply_arrives else "the reply is lost"
        t.say(f"{name}'s heartbeat lets go of {sorted(n for _, n in partitions)}; {outcome}")
        for number, readers in Counter(number for numbers in reading.values() for number in numbers).items():
            t.require(readers == 1, f"partition {number} has two readers: {reading}")

    for _ in range(60):
        name = t.random.choice(["ann", "bob", "cy", "dee"])
        if name not in group.members:
            t.say(f"{name} joins")
            group.members[name] = Member(["t"], None, None, joined=group.generation + 1)
            group.rebalance(counts)
        elif t.random.random() < 0.15 and len(group.members) > 1:
            t.say(f"{name} leaves")
            del group.members[name]
            reading.pop(name, None), heard.pop(name, None)
            group.rebalance(counts)
        else:
            heartbeat(name, t.random.random() < 0.6)
    for name in sorted(group.members) * 3:
        heartbeat(name, True)
    t.equal(
        "the list of partitions being read", sorted(n for numbers in reading.values() for n in numbers), [*range(6)]
    )


@check(5, seeds=2)
def the_group_survives_the_simulator(t):
    """In a simulated cluster whose brokers and members crash and stall, the group stays safe, and then settles."""
    simulated_cluster(t)
