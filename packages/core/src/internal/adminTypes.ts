/** What `Admin` and the port both speak of; users import these from `Admin`. */
import type { TopicPartition } from "../Partition.ts"

/** A topic to create. */
export interface TopicSpec {
  readonly name: string
  readonly partitions: number
  /** The broker's default if left out. */
  readonly replicationFactor?: number | undefined
  /** Topic settings, such as `cleanup.policy`. */
  readonly config?: Readonly<Record<string, string>> | undefined
}

/** A group as the broker lists it; one that does not exist is `"Dead"`. */
export interface GroupSummary {
  readonly groupId: string
  readonly state: "Stable" | "Rebalancing" | "Empty" | "Dead"
  readonly protocol: "classic" | "consumer"
}

/** A member as the broker sees it. */
export interface GroupMember {
  readonly memberId: string
  readonly instanceId: string | undefined
  readonly clientId: string
  readonly host: string
  readonly assignment: ReadonlyArray<TopicPartition>
}

/** A group with its members. */
export interface GroupDetails extends GroupSummary {
  readonly assignor: string
  readonly members: ReadonlyArray<GroupMember>
}

/** Where a partition is kept, by broker id. */
export interface PartitionDetails {
  readonly partition: number
  /** Undefined while it has none. */
  readonly leader: number | undefined
  readonly replicas: ReadonlyArray<number>
  readonly inSyncReplicas: ReadonlyArray<number>
}

/** A topic as the broker describes it. */
export interface TopicDetails {
  readonly name: string
  /** As Kafka's tools print it; undefined on a broker that has no topic ids. */
  readonly id: string | undefined
  /** Sorted by number. */
  readonly partitions: ReadonlyArray<PartitionDetails>
}
