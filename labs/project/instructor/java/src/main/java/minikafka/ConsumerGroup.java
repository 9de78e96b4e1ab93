package minikafka;

import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Shares out partitions among members, and keeps their offsets. A topic's partitions are dealt to its readers in the
 * order of joining, but a member gets one only when no other holds it any more.
 */
final class ConsumerGroup {
    private final Map<String, GroupMember> members = new LinkedHashMap<>();
    private final CommittedOffsets offsets;

    ConsumerGroup(CommittedOffsets offsets) {
        this.offsets = offsets;
    }

    synchronized GroupMember join(String name, Topic topic, long sessionMs) {
        removeOverdue();
        return renew(name, topic, sessionMs);
    }

    synchronized GroupMember heartbeat(String name) {
        removeOverdue();
        GroupMember member = member(name);
        return renew(name, member.topic(), member.sessionMs());
    }

    synchronized void leave(String name) {
        removeOverdue();
        members.remove(name, member(name));
    }

    /** Stores an offset, if the sender may. The member's name is null for a commit from outside the group. */
    synchronized void commit(TopicPartition partition, long nextOffset, String memberName) throws IOException {
        removeOverdue();
        if (memberName == null && !members.isEmpty()) {
            throw new KafkaException(ErrorCode.GROUP_NOT_EMPTY, "the group has members, so a commit needs member=");
        }
        if (memberName != null && !member(memberName).holds(partition)) {
            throw new KafkaException(ErrorCode.NOT_OWNER, memberName + " does not hold " + partition);
        }
        offsets.put(partition, nextOffset);
    }

    /** Returns null if nothing has been committed. */
    synchronized Long committed(TopicPartition partition) {
        return offsets.get(partition);
    }

    /** Starts a member's session afresh. It lets go of everything, and takes the part of its share that is free. */
    private GroupMember renew(String name, Topic topic, long sessionMs) {
        long now = System.nanoTime();
        members.put(name, new GroupMember(topic, sessionMs, now, List.of()));
        List<String> readers = members.keySet().stream().filter(other -> members.get(other).topic() == topic).toList();
        List<Integer> held = new ArrayList<>();
        for (int number = readers.indexOf(name); number < topic.partitionCount(); number += readers.size()) {
            TopicPartition partition = topic.locate(number);
            if (members.values().stream().noneMatch(other -> other.holds(partition))) {
                held.add(number);
            }
        }
        GroupMember member = new GroupMember(topic, sessionMs, now, List.copyOf(held));
        members.put(name, member);
        return member;
    }

    private GroupMember member(String name) {
        GroupMember member = members.get(name);
        if (member == null) {
            throw new KafkaException(ErrorCode.UNKNOWN_MEMBER, name + " is no member of the group");
        }
        return member;
    }

    private void removeOverdue() {
        long now = System.nanoTime();
        members.values().removeIf(member -> member.isOverdue(now));
    }
}
