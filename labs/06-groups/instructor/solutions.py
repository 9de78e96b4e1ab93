# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """Works from a table of owners, and moves what has just been handed out before anything that was kept."""

    def assign_range(subscriptions, counts, previous):
        result = {name: set() for name in subscriptions}
        for topic, names in _subscribers(subscriptions, counts).items():
            places = sorted(number % len(names) for number in range(counts[topic]))
            for number, place in enumerate(places):
                result[names[place]].add((topic, number))
        return result

    def assign_sticky(subscriptions, counts, previous):
        takers = _subscribers(subscriptions, counts)
        was = {partition: name for name, share in previous.items() for partition in share}
        everything = [(topic, number) for topic in takers for number in range(counts[topic])]
        owner = {partition: was[partition] for partition in everything if was.get(partition) in takers[partition[0]]}

        def load(name):
            return list(owner.values()).count(name)

        for partition in everything:
            owner.setdefault(partition, min(takers[partition[0]], key=load))
        while True:
            moves = [
                (load(taker) - load(giver), was.get(partition) == giver, partition, taker)
                for partition, giver in owner.items()
                for taker in takers[partition[0]]
            ]
            if not moves or min(moves)[0] > -2:
                return {name: {p for p in owner if owner[p] == name} for name in subscriptions}
            owner[min(moves)[2]] = min(moves)[3]

    class Group:
        def advance(self):
            self.generation += 1
            for member in self.members.values():
                for partition in sorted(member.target):
                    member.revoking.pop(partition, None)
                    if partition not in self.owners():
                        member.owned[partition] = self.generation
                for partition in member.revoking.keys() - member.owned.keys():
                    del member.revoking[partition]
                for partition in sorted(member.owned.keys() - member.target):
                    member.revoking.setdefault(partition, self.generation)

        def releasable(self, name, generation):
            limit = self.generation if generation is None else generation
            return [partition for partition, since in self.members[name].revoking.items() if not since > limit]

        def check_owner(self, name, partition, generation):
            member = self.member(name, generation)
            if self.owners().get(partition) != name:
                raise MiniKafkaError("NOT_OWNER", "not yours")
            if generation in range(member.owned[partition]):
                raise MiniKafkaError("STALE_GENERATION", "too old")


class another_right_answer:
    """Works out each run's bounds by formula, and answers a heartbeat with a set."""

    def assign_range(subscriptions, counts, previous):
        shares = {member: set() for member in subscriptions}
        for topic, members in _subscribers(subscriptions, counts).items():
            each, extra = divmod(counts[topic], len(members))
            bounds = [number * each + min(number, extra) for number in range(len(members) + 1)]
            for member, start, stop in zip(members, bounds, bounds[1:]):
                shares[member] |= {(topic, number) for number in range(start, stop)}
        return shares

    class Group:
        def releasable(self, name, generation):
            revoking = self.member(name).revoking
            return set(revoking) if generation is None else {one for one in revoking if revoking[one] <= generation}


class deals_afresh_every_time:
    loses = ["sticky_moves_as_little_as_it_can"]

    def assign_sticky(subscriptions, counts, previous):
        shares = {member: set() for member in subscriptions}
        subscribers = _subscribers(subscriptions, counts)
        for _ in range(10):
            for topic, members in subscribers.items():
                for partition in [(topic, number) for number in range(counts[topic])]:
                    for share in shares.values():
                        share.discard(partition)
                    shares[min(members, key=lambda member: len(shares[member]))].add(partition)
        return shares


class goes_by_the_order_of_joining:
    loses = ["range_cuts_each_topic_into_runs", "every_broker_gets_the_same_answer"]

    def _subscribers(subscriptions, counts):
        wanted = {topic: [name for name in subscriptions if topic in subscriptions[name]] for topic in counts}
        return {topic: members for topic, members in wanted.items() if members}


class grants_without_waiting:
    loses = ["a_partition_waits_for_its_old_owner", "only_the_owner_commits", "no_partition_ever_has_two_readers"]

    class Group:
        def advance(self):
            self.generation += 1
            for member in self.members.values():
                member.owned = dict.fromkeys(member.target, self.generation) | member.owned
                leaving = member.owned.keys() - member.target
                member.revoking = {partition: member.revoking.get(partition, self.generation) for partition in leaving}


class releases_what_the_member_has_not_heard_of:
    loses = ["a_heartbeat_releases_only_what_it_has_heard_of", "no_partition_ever_has_two_readers"]

    class Group:
        def releasable(self, name, generation):
            return sorted(self.members[name].revoking)


class takes_the_target_for_ownership:
    loses = ["only_the_owner_commits"]

    class Group:
        def check_owner(self, name, partition, generation):
            if partition not in self.member(name, generation).target:
                raise MiniKafkaError("NOT_OWNER", "not yours")


class compares_a_commit_with_the_newest_grant:
    """So a member that gains one partition can no longer commit the others until its next heartbeat."""

    loses = ["only_the_owner_commits"]

    class Group:
        def check_owner(self, name, partition, generation):
            owned = self.member(name, generation).owned
            if partition not in owned:
                raise MiniKafkaError("NOT_OWNER", "not yours")
            if generation is not None and generation < max(owned.values()):
                raise MiniKafkaError("STALE_GENERATION", "too old")
